"""Compilation, threads, processes and progress bars."""
