"""Frozen results, whose methods only delegate downwards."""
