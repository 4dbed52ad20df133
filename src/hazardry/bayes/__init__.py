"""Priors, NUTS and Bayesian model criteria."""
