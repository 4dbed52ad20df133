"""Saving and loading results, including the sample files of format version 1."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from saved_results import RESULT_KINDS, SAMPLE_DIRECTORY, Lomax, make_patients
from support import mark_slow, mark_slow_cases

import hazardry as hz
from hazardry.cli.main import main


def assert_numeric_columns_close(actual, expected, tolerance):
    actual, expected = (table.select_dtypes("number").astype(float) for table in (actual, expected))
    assert actual.shape[1] > 2
    pd.testing.assert_frame_equal(actual, expected[list(actual)], rtol=tolerance, atol=1e-14)


@pytest.mark.parametrize(
    ("terms", "fit_options"),
    [
        ("1", {}),
        ("arm * scale(age) + sex + log(`dose (mg)`)", {"structure": "aft", "cluster": "site"}),
        ("ns(age, 3) + C(site, contr.sum) + poly(`dose (mg)`, 2)", {"strata": "sex"}),
        ("bs(age, df=4) + factor(ifelse(site > 3, 'far', 'near')) + I(site**2 / 10)", {}),
        ("band + cr(`dose (mg)`, df=3, constraints='center')", {"fixed": {"alpha": 1.5}}),
        ("arm", {"baseline": "gll", "structure": "gh", "fixed": {"eta": 1}, "reference": "mean"}),
        ("arm", {"baseline": "spline:hazard:1", "terms": {"gamma1": "arm"}}),
        mark_slow("age", {"frailty": "lognormal", "group": "site", "slopes": "age"}),
    ],
    ids=str,
)
def test_loaded_fit_matches_original(terms, fit_options, tmp_path):
    fit = hz.fit(f"Surv(time * 2, status == 1) ~ {terms}", make_patients(), **fit_options)
    fit.save(tmp_path / "model.json")
    loaded, rows = hz.load(tmp_path / "model.json"), make_patients(40, seed=4)[-3:]
    assert (repr(loaded), loaded.to_json()) == (repr(fit), fit.to_json())
    for options in ({}, {"interval": "normal", "draws": 50}):
        expected, actual = (result.predict("median", rows, **options) for result in (fit, loaded))
        pd.testing.assert_frame_equal(expected, actual, rtol=1e-12, atol=0)
    assert loaded.score(make_patients(seed=1)).equals(fit.score(make_patients(seed=1)))
    loaded.save(tmp_path / "resaved.json")
    assert (tmp_path / "resaved.json").read_text() == (tmp_path / "model.json").read_text()
    with pytest.raises(hz.DataError, match="no data rows"):
        loaded.predict("median")


@pytest.mark.slow_cases(r"posterior_ranking")
@pytest.mark.parametrize("kind", mark_slow_cases(RESULT_KINDS, "layers"))
def test_result_round_trips_through_save_and_pickle(kind, tmp_path):
    build_result, compute_table = RESULT_KINDS[kind]
    options = {"baseline_hazard": True} if kind == "cox" else {}
    (result := build_result()).save(tmp_path / "result", **options)
    for restored in (hz.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert repr(restored) == repr(result)
        assert_numeric_columns_close(compute_table(restored), compute_table(result), 1e-12)
    # With fewer digits, one of a posterior's thousands of draws may match by chance.
    assert f"{make_patients().age[7]:.10f}"[:-1] not in (tmp_path / "result").read_text()


@pytest.mark.parametrize("kind", RESULT_KINDS)
def test_version_1_sample_reproduces_recorded_table(kind):
    loaded, expected = (
        hz.load(SAMPLE_DIRECTORY / f"{kind}.json"),
        pd.read_csv(SAMPLE_DIRECTORY / f"{kind}.csv"),
    )
    if kind == "multistate":
        # The release that wrote the sample used one-sided differences, so its interval bounds are
        # off by 4e-6. These bounds are from the same release with central differences.
        expected = expected.assign(**pd.read_csv(Path(__file__).parents[1] / "state_limits.csv"))
    _, compute_table = RESULT_KINDS[kind]
    assert_numeric_columns_close(
        compute_table(loaded), expected, 1e-6 if kind == "multistate" else 1e-9
    )


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every key in the JSON `value`, ignoring list indices."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            paths |= {prefix + key, *collect_key_paths(item, f"{prefix}{key}.")}
    return paths


def read_key_paths(path, kind):
    text = path.read_text()
    # A study is saved as JSON Lines.
    documents = text.splitlines() if kind == "study" else [text]
    return collect_key_paths([json.loads(document) for document in documents])


# Format version 2 removed and added these keys in each item of `design.term_lists`.
REMOVED_TERM_KEYS = {
    "columns",
    "learnt",
    *(f"terms.{key}" for key in ("name", "parts", "source", "variables")),
}
ADDED_TERM_KEYS = {
    "expressions",
    "terms.expressions",
    *(f"expressions.{key}" for key in ("text", "columns", "is_offset", "states", "levels")),
    "expressions.label_codes",
    "expressions.label_codes.pairs",
    "expressions.states.pairs",
}
# Further keys in some samples. `label` is written only if it differs from the expression's text,
# and the nesting of `states` follows the fitted state of each transform.
OPTIONAL_TERM_KEYS = {
    "layers": {"expressions.states.pairs.pairs", "expressions.states.pairs.pairs.array"},
    "operators": {"expressions.label"},
    "transforms": {
        "expressions.label",
        "expressions.states.pairs.pairs",
        "expressions.states.pairs.pairs.pairs",
    },
}


def migrate_key_paths(paths, added_term_keys):
    """Return the version 2 key paths that correspond to the version 1 `paths`."""
    migrated = set(paths)
    for term_list in (path for path in paths if path.endswith("design.term_lists")):
        migrated -= {path for path in paths if path.startswith(f"{term_list}.learnt.")}
        migrated -= {f"{term_list}.{key}" for key in REMOVED_TERM_KEYS}
        migrated |= {f"{term_list}.{key}" for key in added_term_keys}
    return migrated


@pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLE_DIRECTORY.glob("*.json")))
def test_written_file_has_same_keys_as_version_1_sample(name, tmp_path):
    sample_path = SAMPLE_DIRECTORY / f"{name}.json"
    added_term_keys = ADDED_TERM_KEYS | OPTIONAL_TERM_KEYS.get(name, set())
    expected = migrate_key_paths(read_key_paths(sample_path, name), added_term_keys)
    result = hz.load(sample_path)
    if name == "cox":
        result.save(tmp_path / "with_baseline.json", baseline_hazard=True)
        assert read_key_paths(tmp_path / "with_baseline.json", name) == expected
        # By default, `save` omits the baseline hazard of each stratum.
        expected = {path for path in expected if not path.startswith("estimate.strata")}
    result.save(tmp_path / "result.json")
    assert read_key_paths(tmp_path / "result.json", name) == expected


@pytest.mark.parametrize("kind", sorted(RESULT_KINDS.keys() - {"study"}))
@pytest.mark.parametrize("reverse", [False, True])
def test_loading_is_independent_of_key_order(kind, reverse, tmp_path):
    document = json.loads(
        (SAMPLE_DIRECTORY / f"{kind}.json").read_text(),
        object_hook=lambda members: dict(sorted(members.items(), reverse=reverse)),
    )
    (tmp_path / "sorted.json").write_text(json.dumps(document))
    original, reordered = (
        hz.load(SAMPLE_DIRECTORY / f"{kind}.json"),
        hz.load(tmp_path / "sorted.json"),
    )
    assert repr(original) == repr(reordered)
    _, compute_table = RESULT_KINDS[kind]
    pd.testing.assert_frame_equal(compute_table(original), compute_table(reordered), rtol=1e-12)


def test_loading_custom_baseline_requires_its_class(tmp_path):
    fit = hz.fit("Surv(time, status) ~ 1", make_patients(), baseline=Lomax)
    fit.save(path := tmp_path / "model.json")
    with pytest.raises(hz.DataError, match="baseline=Lomax"):
        hz.load(path)
    assert repr(hz.load(path, baseline=Lomax)) == repr(fit)


@pytest.fixture
def model_path(tmp_path):
    hz.fit("Surv(time, status) ~ log(site + 1)", make_patients()).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "code",
    [
        "np.savetxt('MARKER', X)",
        "X.to_csv('MARKER')",
        "I(__import__('os').mkdir('MARKER'))",
        "I([open('MARKER', 'w') for _ in 'a'])",
        "I(X + 9**9**9)",
        "I(c(X) * 10**12)",
        "poly(X, 10**9)",
        "exp(X)",
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_load_rejects_edited_term(code, version, model_path):
    marker_path = model_path.with_name("marker")
    document = json.loads(
        (SAMPLE_DIRECTORY / "model.json" if version == 1 else model_path).read_text()
    )
    terms = document["design"]["term_lists"][0]
    code = code.replace("X", "_hz0_" if version == 1 else "site").replace(
        "MARKER", marker_path.as_posix()
    )
    terms["text"] = code
    if version == 2:
        terms["expressions"][0]["text"] = code
    model_path.write_text(json.dumps(document))
    with pytest.raises(hz.DataError, match=r"is not allowed|Cannot read|was edited"):
        hz.load(model_path)
    assert not marker_path.exists()


def test_load_rejects_edited_outcome(model_path):
    document = json.loads(model_path.read_text())
    model_path.write_text(
        json.dumps(document | {"formula": f"Surv(np.save('{model_path}.npy', time)) ~ 1"})
    )
    with pytest.raises(hz.DataError, match="is not allowed"):
        hz.load(model_path)


@pytest.mark.parametrize("name", ["operators", "transforms"])
def test_version_1_terms_keep_original_semantics(name, tmp_path):
    """In version 1, `+` between comparisons was a logical or, and pmax() took two arguments."""
    expected, rows = pd.read_csv(SAMPLE_DIRECTORY / f"{name}.csv"), make_patients(24, seed=4)
    (loaded := hz.load(SAMPLE_DIRECTORY / f"{name}.json")).save(tmp_path / "model.json")
    for result in (loaded, hz.load(tmp_path / "model.json")):
        assert_numeric_columns_close(result.predict("survival", rows, times=[1, 5]), expected, 1e-9)
        assert len(result.residuals("martingale", rows)) == len(rows)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:-40], "truncated"),
        (lambda text: "[1, 2]", "not a saved result"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "Upgrade hazardry"),
        (lambda text: text.replace('"coefficients": [', '"coefficients": [1,'), "damaged"),
        (lambda text: text.replace('"design"', '"other"'), "damaged"),
    ],
)
def test_load_rejects_truncated_or_malformed_file(model_path, corrupt_text, message):
    model_path.write_text(corrupt_text(model_path.read_text()))
    with pytest.raises(hz.DataError, match=message):
        hz.load(model_path)


def test_fit_command_saves_result_without_overwriting_input(tmp_path, capsys):
    make_patients().to_csv(data_path := tmp_path / "trial.csv")
    command = ["fit", str(data_path), "Surv(time, status) ~ arm", "--save"]
    assert main([*command, str(tmp_path / "model.json")]) == 0
    assert capsys.readouterr().out == f"{hz.load(tmp_path / 'model.json')}\n"
    assert main([*command, str(data_path)]) == 2
    assert "would be lost" in capsys.readouterr().err
