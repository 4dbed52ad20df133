"""Input paths, temporary files and atomic writes."""
