"""Life tables, population hazards and standard populations."""
