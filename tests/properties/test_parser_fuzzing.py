"""Fuzz hazardry's parsers: mutated input may raise only `DataError` or `FitError`."""

import json
import random
import re
import signal
import tomllib
import traceback
import warnings
from pathlib import Path

import pytest
from saved_results import RESULT_KINDS, SAMPLE_DIRECTORY
from support import mark_slow, simulate_trial

import hazardry as hz
from hazardry.studies.design import read_study_design

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="requires SIGALRM")
DATA = simulate_trial(40).assign(day="2020-01-31")
TOKENS = ["(", ")", ",", "`", "'", '"', "~", ".", "-", "**", "==", "=", ":", "|", "!", "[", "]"]
TOKENS += [" ", "time", "status", "arm", "day", "Surv", "Interval", "log(", "entry=", "0", "-1"]
TOKENS += ["9" * 30, "1e999", "nan", "None", "lambda"]
TOKENS += ["\0", "\n", "é", "²", "{", "}", "spline", "np.", "if"]
VALUES = [None, True, -1, 0, 0.5, 10**9, 10**30, 1e308, "", "x", "inf", [], [[]], [0], {}, {"a": 1}]
SEEDS = [0, *map(mark_slow, range(1, 8))]


def mutate_text(text, rng):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(tokens) + 1)
        tokens[index : index + rng.randint(0, 2)] = rng.choices(TOKENS, k=rng.randint(0, 2))
    return "".join(tokens)


def mutate_tree(tree, rng):
    """Return a copy of the nested dicts and lists in `tree` with one value replaced or removed."""
    if not (isinstance(tree, dict | list) and tree) or rng.random() < 0.1:
        return (
            mutate_text(tree, rng)
            if isinstance(tree, str) and rng.random() < 0.5
            else rng.choice(VALUES)
        )
    tree = tree.copy()
    key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if rng.random() < 0.07:
        del tree[key]
    else:
        tree[key] = mutate_tree(tree[key], rng)
    return tree


def assert_only_expected_errors(run_case, cases):
    """Assert that `run_case` raises only `DataError` or `FitError`, and rejects at least one case.

    Each case has a 20-second timeout, and peak memory may grow by 1 GB over all `cases`.
    """
    import resource

    def raise_timeout(*_):
        raise KeyboardInterrupt

    failures, rejected_count, initial_peak_memory = (
        [],
        0,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    for case in cases:
        signal.alarm(20)
        try:
            with warnings.catch_warnings(action="ignore"):
                run_case(case)
        except hz.DataError, hz.FitError:
            rejected_count += 1
        except (Exception, KeyboardInterrupt) as error:
            frames = traceback.extract_tb(error.__traceback__)
            origin = [frame for frame in frames if "hazardry" in frame.filename][-1]
            failures.append(f"{error!r:.70} in {origin.name}:{origin.lineno} from {case!r:.200}")
        finally:
            signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)
    assert not failures, "\n".join(failures)
    assert rejected_count
    if Path("/proc").exists():
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak_memory < 1e6


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_outcome_expressions_raise_only_expected_errors(seed):
    rng = random.Random(seed)
    outcomes = [
        "Surv(time / 2, status == 1)",
        "Interval(time, time * 2, entry=0)",
        "Surv(0, time - age, arm == 'drug')",
    ]
    cases = (mutate_text(rng.choice(outcomes), rng) for _ in range(1000))
    deeply_nested = [
        "Surv(" + "(" * 3000 + "time" + ")" * 3001,
        "Surv(" + "-" * 3000 + "time)",
        "Surv(time" + "+1" * 3000 + ")",
    ]
    oversized = ["Surv(time + 9**9**9)", "Surv(time, 'a' * 10**10 == arm)", "Surv([1] * 10**10)"]
    assert_only_expected_errors(
        lambda text: hz.fit(f"{text} ~ 1", DATA, baseline="exponential"),
        [*cases, *deeply_nested, *oversized],
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_baseline_names_raise_only_expected_errors(seed):
    rng = random.Random(seed)
    cases = [mutate_text(rng.choice(["spline:hazard:2", "weibull"]), rng) for _ in range(500)]
    assert_only_expected_errors(
        lambda name: hz.fit("Surv(time) ~ 1", DATA, baseline=name),
        [*cases, *VALUES, "spline:hazard:" + "9" * 5000],
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "kind", ["fit", "model", "cox", "kaplan_meier", "multistate", "ranking", "study"]
)
@pytest.mark.slow_cases(r"^study")
def test_mutated_saved_results_raise_only_expected_errors(kind, seed, tmp_path):
    rng, text, path = (
        random.Random(seed),
        (SAMPLE_DIRECTORY / f"{kind}.json").read_text(),
        tmp_path / "m",
    )
    documents = list(map(json.loads, text.splitlines() if kind == "study" else [text]))

    def load_mutated(case_seed):
        mutated, document_index = documents.copy(), case_seed % len(documents)
        mutated[document_index] = mutate_tree(mutated[document_index], random.Random(case_seed))
        path.write_text("".join(json.dumps(document) + "\n" for document in mutated))
        RESULT_KINDS[kind][1](hz.load(path))

    assert_only_expected_errors(
        load_mutated, [rng.randrange(10**9) for _ in range(300 if seed else 60)]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_study_designs_raise_only_expected_errors(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "design.toml"
    text = (Path(__file__).parents[2] / "examples/mixed_effects.toml").read_text()
    text = re.sub(r'#.*\n|"sigma [01].[25]".*\n(?=")|censored.*\n', "", text)

    def read_case(case):
        path.write_text(case if isinstance(case, str) else "")
        read_study_design(path if isinstance(case, str) else case)

    texts = [mutate_text(text, rng) for _ in range(100)]
    trees = [mutate_tree(tomllib.loads(text), rng) for _ in range(300 if seed else 60)]
    assert_only_expected_errors(
        read_case, [*texts, *(tree for tree in trees if isinstance(tree, dict))]
    )
