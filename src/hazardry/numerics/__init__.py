"""Special functions, quadrature and differentiation, with no survival concepts."""
