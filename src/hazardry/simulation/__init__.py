"""Simulation of failure times and follow-up."""
