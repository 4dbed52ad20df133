"""Matrix factorizations."""

import numpy as np

from hazardry.arrays import FloatArray


def compute_qr_r_factor(matrix: FloatArray) -> FloatArray:
    """Return the upper triangular factor R of the QR decomposition of `matrix`."""
    return np.asarray(np.linalg.qr(matrix, "r"))


def compute_covariance_factor(draws: FloatArray) -> FloatArray:
    """Return `factor` such that `factor @ factor.T` is the covariance of the rows of `draws`."""
    return np.asarray(compute_qr_r_factor(draws - draws.mean(axis=0)).T / np.sqrt(len(draws) - 1))
