"""Profile likelihoods, the bootstrap and tests of terms."""
