"""The formula language: its syntax, its functions, and their evaluation with R's semantics."""
