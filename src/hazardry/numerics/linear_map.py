"""Products with a constant matrix, which use its zeros if it is large and sparse."""

import numpy as np
lazy from scipy.sparse import csr_array

from hazardry.arrays import FloatArray

# A smaller matrix is multiplied faster by BLAS, whatever its density.
_MIN_SPARSE_SIZE = 128**2
# BLAS is about this many times faster per multiplication than a sparse product.
_DENSE_SPEED_RATIO = 20


def compress_matrix(matrix: FloatArray) -> csr_array | None:
    """Return `matrix` in sparse storage, or None if dense products with it are faster."""
    if matrix.size < _MIN_SPARSE_SIZE:
        return None
    is_nonzero = matrix != 0
    if _DENSE_SPEED_RATIO * np.count_nonzero(is_nonzero) > matrix.size:
        return None
    rows, columns = np.divmod(np.flatnonzero(is_nonzero), matrix.shape[1])
    return csr_array((matrix[rows, columns], (rows, columns)), shape=matrix.shape)


class LinearMap:
    """The map from `x` to `x @ matrix`, where `matrix` has shape (input_size, output_size)."""

    def __init__(self, matrix: FloatArray) -> None:
        self.matrix = matrix
        self._sparse = compress_matrix(matrix)

    def apply(self, points: FloatArray) -> FloatArray:
        """Return the images of `points`, whose last axis has the inputs."""
        if self._sparse is None:
            return np.asarray(points @ self.matrix)
        images = points.reshape(-1, points.shape[-1]) @ self._sparse
        return np.asarray(images).reshape(*points.shape[:-1], self.matrix.shape[1])

    def transform_gradients(self, gradients: FloatArray) -> FloatArray:
        """Convert `gradients`, shape (point_count, output_size), to those in the inputs."""
        if self._sparse is None:
            return np.asarray(gradients @ self.matrix.T)
        return np.asarray(self._sparse @ gradients.T).T

    def transform_hessians(self, hessians: FloatArray) -> FloatArray:
        """Convert symmetric `hessians`, shape (point_count, output_size, output_size), likewise."""
        if self._sparse is None:
            return np.asarray(self.matrix @ hessians @ self.matrix.T)
        results = np.empty((len(hessians), len(self.matrix), len(self.matrix)))
        for result, hessian in zip(results, hessians, strict=True):
            if (sparse_hessian := compress_matrix(hessian)) is None:
                result[:] = self._sparse @ (self._sparse @ hessian).T
            else:
                (self._sparse @ sparse_hessian @ self._sparse.T).toarray(out=result)
        return results
