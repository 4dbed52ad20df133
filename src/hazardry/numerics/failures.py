"""Handling of numerical errors, so that one failed start or model does not abort a call."""

import contextlib
from collections.abc import Iterator

import numpy as np

from hazardry.errors import FitError

NUMERICAL_ERRORS = (np.linalg.LinAlgError, ArithmeticError)


@contextlib.contextmanager
def convert_numerical_errors() -> Iterator[None]:
    """Raise any of `NUMERICAL_ERRORS` as a `FitError`, which callers with several models handle."""
    try:
        yield
    except NUMERICAL_ERRORS as error:
        raise FitError(
            f"The fit failed numerically ({type(error).__name__}: {error}). Use a simpler baseline "
            "or structure, or check the covariates for extreme values."
        ) from error
