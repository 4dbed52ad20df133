"""Types, names and levels of individual columns."""
