"""Draws data frames and arrays with Matplotlib.

`hazardry.results.plotting` computes them from a result. Wherever `ax` may be None, that requests a
new figure. A "curve frame" has the columns x and estimate, and lower and upper if it has a band.
"""
