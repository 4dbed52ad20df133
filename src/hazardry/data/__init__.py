"""Conversion of files and data frames to validated arrays."""
