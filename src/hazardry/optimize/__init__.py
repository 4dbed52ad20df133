"""Trust-region maximization and penalties, with no survival concepts."""
