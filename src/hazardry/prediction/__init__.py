"""Predicted quantities and their intervals."""
