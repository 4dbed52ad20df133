"""Rules of the source tree that the linters and the import contract do not check."""

import ast
import collections
import inspect
from pathlib import Path

import numpy as np
import pytest

import hazardry as hz

SOURCE_DIRECTORY = Path(hz.__file__).parent
MODULES = {
    path.relative_to(SOURCE_DIRECTORY): ast.parse(path.read_text(encoding="utf-8"))
    for path in SOURCE_DIRECTORY.rglob("*.py")
}
NAMED_TUPLE_MEMBERS = {"_replace", "_asdict", "_fields"}


def iter_nodes(node_type):
    for path, tree in MODULES.items():
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, node_type))


def test_class_names_are_unique():
    # `hz.priors.Normal` and `hz.generators.Normal`, for example, are both public.
    public_names = set(vars(hz.priors)) & set(vars(hz.generators))
    counts = collections.Counter(node.name for _, node in iter_nodes(ast.ClassDef))
    assert {name for name, count in counts.items() if count > 1} <= public_names


def test_private_attributes_are_read_only_in_their_package():
    definitions = collections.defaultdict(set)
    for path, node in iter_nodes(ast.FunctionDef):
        definitions[path.parts[0]].add(node.name)
    for path, node in iter_nodes(ast.Name | ast.Attribute):
        if isinstance(node.ctx, ast.Store):
            definitions[path.parts[0]].add(node.id if isinstance(node, ast.Name) else node.attr)
    violations = [
        f"{path}:{node.lineno} {node.attr}"
        for path, node in iter_nodes(ast.Attribute)
        if node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in NAMED_TUPLE_MEMBERS | definitions[path.parts[0]]
        and ast.unparse(node.value) != "os"
    ]
    assert not violations


def test_no_module_dispatches_on_hasattr():
    assert not [path for path, node in iter_nodes(ast.Name) if node.id == "hasattr"]


@pytest.mark.parametrize("name", [name for name in hz.__all__ if name.islower()])
def test_public_function_enters_numerical_context(name):
    member = getattr(hz, name)
    assert inspect.ismodule(member) or inspect.unwrap(member) is not member


def test_calls_ignore_and_restore_callers_floating_point_settings():
    lung = hz.datasets.lung()
    with np.errstate(all="raise"):
        fit = hz.fit("Surv(time, status == 2) ~ age", lung)
        survival = fit.predict("survival", lung[:1], times=[0, 1e300])
        assert np.geterr()["divide"] == "raise"
    assert survival.estimate.tolist() == [1, 0]


def test_warning_points_at_callers_line():
    with pytest.warns(hz.DataWarning) as records:
        hz.fit("Surv(time, status == 2) ~ wt.loss", hz.datasets.lung())
    assert {record.filename for record in records} == {__file__}
