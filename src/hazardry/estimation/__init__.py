"""Maximum likelihood estimation of one model."""
