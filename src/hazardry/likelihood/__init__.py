"""Compiled row kernels, and the log-likelihoods that sum them."""
