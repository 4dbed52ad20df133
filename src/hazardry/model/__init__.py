"""Survival models and their parameters, independent of data frames and of estimation."""
