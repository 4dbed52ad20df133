"""Implements the results' `plot` methods: computes the frames that `hazardry.plots` draws.

These modules load Matplotlib, so the result classes import them lazily.
"""
