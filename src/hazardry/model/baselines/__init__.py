"""Baseline distributions."""
