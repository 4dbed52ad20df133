"""`hz.lr_test`."""

from hazardry.comparison.likelihood_ratio import compute_likelihood_ratio_test
from hazardry.errors import DataError
from hazardry.results.access import get_fitted_model
from hazardry.results.factories import build_test
from hazardry.results.fit import Fit
from hazardry.results.hypothesis import Test
from hazardry.runtime.context import entry_point


@entry_point
def lr_test(
    first: Fit,
    second: Fit,
    *,
    bootstrap: bool | None = None,
    draws: int = 199,
    seed: int = 0,
    client: object = None,
) -> Test:
    """Test the smaller of two nested fits against the larger by their likelihood ratio.

    The null distribution is a chi-square; a mixture of two chi-squares if the smaller model lies on
    the boundary of the larger; and a parametric bootstrap if neither applies.

    Args:
        bootstrap: True always bootstraps. False never does, so a p-value that needs it is missing.
        draws: The number of data sets that a bootstrap simulates. Both models are fitted to each.
        seed: The random seed of the bootstrap.
        client: A Dask client to run the bootstrap on, instead of this machine's cores.

    Raises:
        DataError: The fits have different rows, or neither model contains the other.
    """
    for fit in (first, second):
        if not isinstance(fit, Fit):
            raise DataError(f"lr_test compares two results of hz.fit, not a {type(fit).__name__}.")
    test = compute_likelihood_ratio_test(
        get_fitted_model(first),
        get_fitted_model(second),
        bootstrap=bootstrap,
        draws=draws,
        seed=seed,
        client=client,
    )
    return build_test(
        name=test.name,
        statistic=test.statistic,
        df=test.df,
        p_value=test.p_value,
        null_distribution=test.null_distribution,
        test_notes=test.notes,
        table=test.tabulate_models(),
    )
