"""Log cumulative hazards and log hazards of rows and averages."""
