"""The public functions: each validates its arguments and builds a result."""
