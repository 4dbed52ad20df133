"""Defers the imports of features that a command may not use.

The settings are global to the process, so only the console script applies them. A deferred import
still runs when its name is first used.
"""

import importlib.util
import sys
from collections.abc import Sequence

# For each importing package, the prefixes of the modules that it may import lazily. None of them
# is imported for a side effect that hazardry needs.
_DEFERRED_IMPORTS = {
    "hazardry": ("",),
    "formulaic": ("scipy", "narwhals"),
    "narwhals": ("narwhals",),
    "wrapt": ("asyncio",),
    "jax": ("http.server", "opt_einsum", "jax.debug", "jax.image", "jax.nn", "jax.scipy"),
    "pandas": ("pandas.io.api", "pandas.api.typing", "pandas.testing", "concurrent.futures"),
}
# SciPy reads every attribute of NumPy, which would load a Fortran parser, unittest and pytest.
_DEFERRED_NUMPY_MODULES = ("f2py", "testing")


def defer_unused_imports() -> None:
    """Defer `_DEFERRED_IMPORTS` and `_DEFERRED_NUMPY_MODULES`, for the rest of this process."""
    sys.set_lazy_imports_filter(_is_deferred)
    sys.set_lazy_imports("all")
    numpy = importlib.import_module("numpy")
    for name in _DEFERRED_NUMPY_MODULES:
        spec = importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader and spec.name not in sys.modules:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


def _is_deferred(importer: str | None, name: str, members: Sequence[str] | None) -> bool:
    """Return whether the module `importer` may import `name`, or its `members`, lazily."""
    prefixes = _DEFERRED_IMPORTS.get((importer or "").partition(".")[0])
    return prefixes is not None and all(
        f"{name}.{member}".startswith(prefixes) for member in members or ("",)
    )
