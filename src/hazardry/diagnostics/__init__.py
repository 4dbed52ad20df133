"""Residuals, predictive scores and goodness of fit."""
