"""The frailty values on which a prediction is conditional."""
