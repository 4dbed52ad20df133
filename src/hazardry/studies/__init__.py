"""Simulation studies: designs, replicates and performance measures."""
