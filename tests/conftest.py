"""Moves the most expensive cases of parametrized tests to the slow suite."""

import re

import pytest

pytest.register_assert_rewrite("sampler_likelihood")

# A case is slow if its id names a baseline or a frailty whose kernels take seconds to compile.
EXPENSIVE_KERNELS = re.compile(
    r"genf|gengamma|expweibull|hypertabastic|mkw|spline:(odds|normal)|invgamma|invgauss|stable",
    re.IGNORECASE,
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not hasattr(item, "callspec") or item.get_closest_marker("always_quick"):
            continue
        patterns = [EXPENSIVE_KERNELS, *(mark.args[0] for mark in item.iter_markers("slow_cases"))]
        if any(re.search(pattern, item.callspec.id) for pattern in patterns):
            item.add_marker(pytest.mark.slow)
