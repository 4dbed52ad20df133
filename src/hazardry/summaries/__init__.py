"""Tables of coefficients and frailty summaries."""
