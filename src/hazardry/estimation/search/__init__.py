"""The multistart search for the global maximum."""
