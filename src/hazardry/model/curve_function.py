"""The function type through which baselines, cure models and frailties are composed."""

from collections.abc import Callable, Sequence

from jax import Array

# Maps log times and channels (the linear predictors) to log H and log h.
type CurveFunction = Callable[[Array, Sequence[Array]], tuple[Array, Array]]
