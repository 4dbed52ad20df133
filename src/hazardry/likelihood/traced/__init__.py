"""The likelihood as one traced JAX function, which a sampler compiles into its loop."""
