"""Unobserved heterogeneity: the frailty distributions, and their action on a row's curves."""
