"""Model grids, nesting, ranking and term selection."""
