"""The quantities that are derived from curves."""
