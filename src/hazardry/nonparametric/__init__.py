"""Kaplan-Meier, log-rank, Cox and Pohar Perme estimates."""
