"""Crossings and turning points of predicted curves."""
