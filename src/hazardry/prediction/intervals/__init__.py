"""Delta-method, simulated and credible intervals."""
