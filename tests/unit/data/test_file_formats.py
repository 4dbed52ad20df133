"""Each file format and CSV dialect gives the same fit as the data frame, or a specific error."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import get_coefficient_column, simulate_trial

import hazardry as hz
from hazardry.data.table import Table

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(120).assign(
    time=lambda d: (d.time * 400).round(2), age=lambda d: d.age.round(3)
)
DATA = DATA.replace("drug", "médicament – 5 µg")  # noqa: RUF001
STANDARD_CSV = DATA.to_csv(index=False)
EUROPEAN_CSV = DATA.to_csv(index=False, sep=";", decimal=",")


def assert_matches_reference_fit(fit, data=DATA):
    expected = hz.fit(FORMULA, data)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-8)
    pd.testing.assert_series_equal(get_coefficient_column(fit), get_coefficient_column(expected))


def write_csv(tmp_path, content):
    path = tmp_path / "trial.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


CSV_VARIANTS = {
    "standard": STANDARD_CSV,
    "tabs": DATA.to_csv(sep="\t"),
    "quoted": DATA.to_csv(index=False, quoting=1),
    "decimal commas": EUROPEAN_CSV,
    "decimal commas and tabs": DATA.to_csv(index=False, sep="\t", decimal=","),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=","),
    "thousands": DATA.assign(time=DATA.time.map("{:,.2f}".format)).to_csv(index=False),
    "European thousands": DATA.assign(
        time=DATA.time.map("{:_.2f}".format).str.replace(".", ",").str.replace("_", ".")
    ).to_csv(sep=";", decimal=","),
    **{name: STANDARD_CSV.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "Windows": EUROPEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "title": f"Trial 7, final\nExported:,2024\n\n{STANDARD_CSV}",
    "title with empty cells": f"sep=;\nTrial 7;;;\n;;;\n{EUROPEAN_CSV}",
    "empty rows": STANDARD_CSV.replace("\n", "\n\n,,,\n  \n", 9),
    "spaces": STANDARD_CSV.replace(",", " , ").replace("\n", "\xa0\n"),
    "uppercase header": DATA.rename(columns=str.upper).to_csv(index=False),
    "trailing separators": STANDARD_CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "omitted trailing cells": DATA.assign(note=DATA.arm.where(DATA.index == 50))
    .to_csv(index=False)
    .replace(",\n", "\n"),
    "true and false": DATA.assign(status=np.where(DATA.status, "TRUE", "FALSE")).to_csv(),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_delimited_text_variants_give_same_fit(tmp_path, variant):
    path = write_csv(tmp_path, CSV_VARIANTS[variant])
    assert_matches_reference_fit(hz.fit(FORMULA, path))
    concatenated_chunks = pd.concat(
        chunk.select(["time"]) for chunk in Table.iter_file_chunks(path, ())
    )
    assert concatenated_chunks.time.tolist() == DATA.time.tolist()


@pytest.mark.parametrize("marker", ["NA", "N/A", ".", "", " NA "])
def test_missing_value_markers_are_recognized(tmp_path, marker):
    incomplete_data = DATA.assign(
        age=DATA.age.mask(DATA.index == 0), arm=DATA.arm.mask(DATA.index == 9)
    )
    with pytest.warns(hz.DataWarning, match="rows 1, 10"):
        fit = hz.fit(
            FORMULA,
            write_csv(tmp_path, incomplete_data.to_csv(sep=";", decimal=",", na_rep=marker)),
        )
    assert_matches_reference_fit(fit, incomplete_data.dropna())


def test_dot_term_excludes_outcome_columns_case_insensitively(tmp_path):
    fit = hz.fit("Surv(TIME, Status) ~ .", write_csv(tmp_path, STANDARD_CSV))
    assert_matches_reference_fit(fit)


def test_long_identifiers_and_null_like_labels_stay_text(tmp_path):
    data = pd.DataFrame(
        {"id": [f"{10**19 + index}" for index in range(3)], "arm": ["None", "null", "a"]}
    )
    actual = Table(write_csv(tmp_path, data.to_csv())).select(["id", "arm"])
    assert actual.to_numpy().tolist() == data.to_numpy().tolist()


def test_non_ascii_character_after_first_block_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr("hazardry.data.readers.delimited._BLOCK_SIZE", 1024)
    data = DATA.sort_values("arm")
    for encoding in ("utf-8", "cp1252"):
        assert_matches_reference_fit(
            hz.fit(FORMULA, write_csv(tmp_path, data.to_csv().encode(encoding)))
        )


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("time;status;arm;age\n987;1;a;3\n1.234;1;b;4\n", "'time' has 1.234.*thousands"),
        ("time\tstatus\tarm\tage\n987\t1\ta\t3\n1,234\t1\tb\t4\n", "'time' has 1,234.*thousands"),
        (
            EUROPEAN_CSV.replace(f";{DATA.age[70]}".replace(".", ",") + "\n", ";unknown\n"),
            "age = 'unknown'",
        ),
        (
            EUROPEAN_CSV.replace(f"{DATA.time[70]};".replace(".", ","), "lost;"),
            "row 71 has time = 'lost'",
        ),
        (STANDARD_CSV.replace("\n", "\ndays,,,years\n", 1), "'years'"),
        (STANDARD_CSV.replace("\n", "\n-,,,-\n", 1), "dropped has '-'"),
        (STANDARD_CSV.replace("control", "control, old", 1), r"Line \d+ .* has 5 values"),
        (STANDARD_CSV.replace("control", '"control', 1), "never closed"),
        (STANDARD_CSV.replace("control", "Control", 1), "letter case"),
        (STANDARD_CSV.replace("control", "M").replace("M", "m", 1), "letter case"),
        (STANDARD_CSV.replace("age", "AGE,Age", 1), "no column 'age'"),
        (b"PK\3\4\0\0", "not a text file"),
        ("\n\n", "is empty"),
        ("," * 60_000 + "a\n1\n", "50,000 columns"),
    ],
    ids=lambda value: value[:12],
)
@pytest.mark.filterwarnings("ignore::hazardry.DataWarning")
def test_ambiguous_or_malformed_text_error_names_cause(tmp_path, text, pattern):
    with pytest.raises(hz.DataError, match=pattern):
        hz.fit(FORMULA, write_csv(tmp_path, text))


def test_explicit_factor_warns_about_levels_differing_in_case():
    data = DATA.assign(arm=DATA.arm.mask(DATA.index < 30, "CONTROL"))
    for function in (hz.kaplan_meier, hz.fit):
        with pytest.warns(hz.DataWarning, match="'CONTROL', 'control'"):
            function("Surv(time, status) ~ factor(arm)", data)


def test_excel_sheet_is_detected_or_selected_by_name(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "trial.xlsx") as workbook:
        pd.DataFrame({"Read me": ["All is well"]}).to_excel(
            workbook, sheet_name="Notes", index=False
        )
        DATA.rename(columns=str.title).to_excel(
            workbook, sheet_name="Patients", startrow=3, startcol=1, index=False
        )
        workbook.sheets["Patients"].write(0, 0, "Trial 7")
    assert_matches_reference_fit(hz.fit(FORMULA, path))
    with pd.ExcelWriter(path) as workbook:
        for name, rows in (("First", DATA[:60]), ("All", DATA)):
            rows.to_excel(workbook, sheet_name=name)
    with pytest.raises(hz.DataError, match=r"trial\.xlsx#First"):
        hz.fit(FORMULA, path)
    assert_matches_reference_fit(hz.fit(FORMULA, f"{path}#All"))


@pytest.mark.parametrize("extension", ["parquet", "dta", "sav", "xpt"])
def test_binary_formats_are_read_with_value_labels(tmp_path, extension):
    path, coded_data = tmp_path / f"trial.{extension}", DATA.assign(arm=1 + (DATA.arm != "control"))
    labels = {"arm": dict(enumerate(sorted(set(DATA.arm)), 1)), "status": {0: "alive", 1: "dead"}}
    if extension == "parquet":
        DATA.to_parquet(path)
    elif extension == "xpt":
        pyreadstat.write_xport(DATA.rename(columns=str.upper), path)
    else:
        getattr(pyreadstat, f"write_{extension}")(coded_data, path, variable_value_labels=labels)
    assert_matches_reference_fit(hz.fit(FORMULA, path))
    assert sum(len(chunk.select([])) for chunk in Table.iter_file_chunks(path, ())) == len(DATA)


@pytest.mark.parametrize("extension", ["xlsx", "parquet", "dta", "sav", "xpt", "sas7bdat"])
def test_missing_file_and_wrong_format_are_rejected(tmp_path, extension):
    with pytest.raises(hz.DataError, match="Cannot open"):
        hz.fit(FORMULA, path := tmp_path / f"trial.{extension}")
    path.write_text(STANDARD_CSV)
    with pytest.raises(hz.DataError, match="Cannot read"):
        hz.fit(FORMULA, path)


WHOLE_DAY_DATA = DATA.assign(time=np.ceil(DATA.time))
START_DATES = pd.Series(pd.date_range("2015-01-01", periods=len(DATA), freq="5D"))
DATED_DATA = WHOLE_DAY_DATA.assign(
    start=START_DATES, end=START_DATES + pd.to_timedelta(WHOLE_DAY_DATA.time, "D")
).drop(columns="time")
DATED_FORMULA = "Surv(end - start, status) ~ arm + age"


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d%b%Y",
        "%B %d, %Y",
        "%Y%m%d",
        "%Y/%m/%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_duration_is_computed_from_two_date_columns(tmp_path, date_format):
    assert_matches_reference_fit(
        hz.fit(DATED_FORMULA, write_csv(tmp_path, DATED_DATA.to_csv(date_format=date_format))),
        WHOLE_DAY_DATA,
    )


def test_native_dates_are_accepted_and_ambiguous_dates_are_rejected(tmp_path):
    DATED_DATA.to_excel(tmp_path / "trial.xlsx")
    for data in (
        DATED_DATA,
        DATED_DATA.assign(end=DATED_DATA.end.dt.date),
        tmp_path / "trial.xlsx",
    ):
        assert_matches_reference_fit(hz.fit(DATED_FORMULA, data), WHOLE_DAY_DATA)
    for end, pattern in (
        ("03/04/2021", "day first or the month"),
        ("31/02/2021", "must exist"),
        ("13/04/21", "four digits"),
    ):
        with pytest.raises(hz.DataError, match=pattern):
            hz.fit("Surv(end - start) ~ 1", {"start": ["01/02/2020"], "end": [end]})
    with pytest.raises(hz.DataError, match="one date from another"):
        hz.fit("Surv(end, status) ~ 1", DATED_DATA)
