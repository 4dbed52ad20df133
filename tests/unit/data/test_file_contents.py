"""Encodings, value labels, dates, error cells and totals in files are parsed or rejected."""

import datetime
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlsxwriter
from pyarrow import parquet
from support import get_coefficient_column, simulate_trial

import hazardry as hz
from hazardry.cli.main import main
from hazardry.data.table import Table

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(60).assign(
    time=lambda d: np.ceil(d.time * 40), age=lambda d: (60 + 8 * d.age).round()
)


def assert_same_fit(actual, expected=None):
    expected = expected or hz.fit(FORMULA, DATA)
    assert (actual.n, actual.log_likelihood) == (expected.n, pytest.approx(expected.log_likelihood))


def get_levels(data, **options):
    return set(hz.kaplan_meier("Surv(time, status) ~ arm", data, **options).medians.arm)


def relabel_arms(labels):
    return DATA.assign(arm=np.where(DATA.arm == "drug", *labels))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("utf-8", ("<65", "≥65")),
        ("utf-8", ("Other", "HER2\N{MINUS SIGN}")),
        ("cp1250", ("Łódź", "Kraków")),
        ("cp1251", ("препарат", "плацебо")),
        ("cp1252", ("Tromsø", "Genève")),
        ("utf-16", ("男性", "女性")),
    ],
)
def test_encoding_is_detected(encoding, labels, tmp_path):
    relabel_arms(labels).to_csv(path := tmp_path / "trial.csv", encoding=encoding)
    assert get_levels(path) == set(labels)


def test_explicit_encoding_applies_to_fit_predict_and_command_line(tmp_path, capsys):
    labels, model_path = ("男性", "女性"), tmp_path / "model.json"
    relabel_arms(labels).to_csv(path := tmp_path / "trial.csv", encoding="shift_jis")
    assert get_levels(path, encoding="shift_jis") == set(labels)
    (fit := hz.fit(FORMULA, path, encoding="shift_jis")).save(model_path)
    expected = fit.predict("median").estimate.tolist()
    assert fit.predict("median", path, encoding="shift_jis").estimate.tolist() == expected
    assert fit.predict("median", hz.DataFile(path, "shift_jis")).estimate.tolist() == expected
    assert main(["predict", str(model_path), str(path), "--times=1", "--encoding=shift_jis"]) == 0
    assert main(["fit", str(path), "--time=time", "--covariates=arm", "--encoding=sjis"]) == 0
    assert "男性" in capsys.readouterr().out
    for encoding, pattern in (("utf-8", "not valid text"), ("klingon", "no text encoding")):
        with pytest.raises(hz.DataError, match=pattern):
            hz.fit(FORMULA, path, encoding=encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_sas_transport_file_encoding_is_detected(encoding, tmp_path):
    encoded_label = "décédé".encode(encoding)
    pyreadstat.write_xport(
        relabel_arms(("x" * len(encoded_label), "a")), path := tmp_path / "trial.xpt"
    )
    path.write_bytes(path.read_bytes().replace(b"x" * len(encoded_label), encoded_label))
    assert get_levels(path) == {"décédé", "a"}


@pytest.mark.parametrize("extension", ["dta", "sav"])
def test_labeled_column_compares_with_codes_and_labels(extension, tmp_path):
    coded_data = DATA.assign(died=DATA.status, status=DATA.status + 1, arm=1 + (DATA.arm == "drug"))
    labels = {"status": {1: "Alive", 2: "Dead"}, "died": {0: "No", 1: "Yes"}}
    labels |= {"arm": {1: "control", 2: "drug"}, "age": {999: "Unknown"}}
    path = tmp_path / f"trial.{extension}"
    getattr(pyreadstat, f"write_{extension}")(coded_data, path, variable_value_labels=labels)
    for event in ("status == 2", "status == 'Dead'", "status - 1", "status > 1", "died == 'Yes'"):
        assert_same_fit(fit := hz.fit(f"Surv(time, {event}) ~ arm + age", path))
    assert "hazard:arm[T.drug]" in get_coefficient_column(fit)
    disjunction_fit = hz.fit("Surv(time, status == 2 | arm == 'drug') ~ 1", path)
    assert disjunction_fit.n_events == ((DATA.status == 1) | (DATA.arm == "drug")).sum()
    assert hz.competing_risks("Surv(time, status) ~ 1", path, censored=1).states[1:] == ("Dead",)
    with pytest.raises(hz.DataError, match="Did you mean 'Yes'"):
        hz.fit("Surv(time, died == 'yes') ~ 1", path)

    fit = hz.fit("Surv(time) ~ arm + I(died == 'Yes')", path)
    fit.save(tmp_path / "model.json")
    for rows in (path, coded_data, coded_data.assign(arm=DATA.arm)):
        actual = hz.load(tmp_path / "model.json").predict("median", rows).estimate
        assert actual.tolist() == pytest.approx(fit.predict("median").estimate)


def test_labeled_column_type_is_consistent_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("hazardry.data.readers.read._CHUNK_ROW_COUNT", 25)
    data, path = DATA.assign(grade=[1, 2] * 29 + [2, 7]), tmp_path / "trial.sav"
    pyreadstat.write_sav(data, path, variable_value_labels={"grade": {1: "low", 2: "high"}})
    chunks = [chunk.select(["grade"]).grade for chunk in Table.iter_file_chunks(path, ())]
    assert pd.concat(chunks).tolist() == data.grade.tolist()


START_DATES = pd.Series(pd.date_range("2014-01-05", periods=len(DATA), freq="9D"))
END_DATES = START_DATES + pd.to_timedelta(DATA.time, "D")
DATED_FORMULA = "Surv(end - start, status) ~ arm + age"


def format_dates(date_format):
    return DATA.assign(
        start=START_DATES.dt.strftime(date_format), end=END_DATES.dt.strftime(date_format)
    )


@pytest.mark.parametrize(
    ("date_format", "cell"),
    [
        ("%Y%m%d", "20140399"),
        ("%Y%m%d", "140331"),
        ("%Y%m%d", "99999999"),
        ("%Y-%m-%d", "2014-12"),
        ("%Y-%m-%d", "2014"),
        ("%d/%m/%Y", "41729"),
    ],
)
def test_single_invalid_date_is_rejected(date_format, cell, tmp_path):
    data = format_dates(date_format)
    data.loc[6, "start"] = cell
    data.to_csv(path := tmp_path / "trial.csv")
    with pytest.raises(hz.DataError, match=f"row 7 has start = '?{cell}"):
        hz.fit(DATED_FORMULA, path)


@pytest.mark.parametrize("date_format", ["%y%m%d", "%d%m%Y", "%Y%m"])
def test_unsupported_integer_date_formats_are_rejected(date_format, tmp_path):
    format_dates(date_format).to_csv(path := tmp_path / "trial.csv")
    with pytest.raises(hz.DataError, match="Write it as 2024-03-31"):
        hz.fit(DATED_FORMULA, path)


def test_outcome_functions_accept_dates_and_invalid_date_arithmetic_is_rejected():
    data = format_dates("%Y%m%d").astype({"start": int, "end": int})
    data = data.assign(death=data.end.where(data.status == 1))
    formula = "Surv(ifelse(is.na(death), end, death) - start, !is.na(death)) ~ arm + age"
    assert_same_fit(hz.fit(formula, data))
    cutoff_fit = hz.fit("Surv(pmin(end, as.Date('2015-07-01')) - start) ~ 1", data)
    days = (END_DATES.clip(upper=pd.Timestamp("2015-07-01")) - START_DATES).dt.days
    assert_same_fit(cutoff_fit, hz.fit("Surv(days) ~ 1", {"days": days}))
    for formula, pattern in (
        ("Surv(end - 20140101) ~ 1", "holds dates"),
        ("Surv(end - start, end < 20150101) ~ 1", "combines a date"),
        ("Surv(time) ~ I(end - start)", "only the outcome"),
    ):
        with pytest.raises(hz.DataError, match=pattern):
            hz.fit(formula, data)


@pytest.mark.parametrize(
    ("display_format", "unit"), [("%tdDD/NN/CCYY", "D"), ("%tcCCYY-NN-DD_HH:MM", "ms")]
)
def test_stata_dates_with_display_formats_are_parsed(display_format, unit, tmp_path):
    start, end = (
        (dates - pd.Timestamp(1960, 1, 1)) / pd.Timedelta(1, unit)
        for dates in (START_DATES, END_DATES)
    )
    formats, path = dict.fromkeys(("start", "end"), display_format), tmp_path / "trial.dta"
    pyreadstat.write_dta(DATA.assign(start=start, end=end), path, variable_format=formats)
    assert_same_fit(hz.fit(DATED_FORMULA, path))


@pytest.mark.parametrize("cell", ["9999-12-31", "31/12/9999", datetime.date(9999, 12, 31)])
def test_placeholder_date_is_read_with_warning(cell):
    start = "2020-01-31" if isinstance(cell, str) else datetime.date(2020, 1, 31)
    with pytest.warns(hz.DataWarning, match="9999-12-31 in 1 row"):
        curves = hz.kaplan_meier("Surv(end - start) ~ 1", {"start": [start], "end": [cell]})
    assert curves.table.time[0] == (datetime.date(9999, 12, 31) - datetime.date(2020, 1, 31)).days


def write_workbook_with_error(path, error):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["lower", "upper"])
        for index in range(1, 21):
            sheet.write_row(index, 0, [index, index + 2])
        sheet.write_formula(4, 1, "=A1*2", None, error)
    return path


def test_spreadsheet_error_cells_raise_or_warn(tmp_path):
    formula = "Interval(lower, upper) ~ 1"
    for error in ("#VALUE!", "#DIV/0!", "#NAME?"):
        path = write_workbook_with_error(tmp_path / "trial.xlsx", error)
        with pytest.raises(
            hz.DataError, match=f"'upper' has the spreadsheet error {error[:4]}.* 4"
        ):
            hz.fit(formula, path)
    assert hz.fit("Surv(lower) ~ 1", path).n == 20
    with pytest.warns(hz.DataWarning, match="1 #N/A cell"):
        hz.fit(formula, write_workbook_with_error(path, "#N/A"))
    DATA.assign(arm=DATA.arm.mask(DATA.index == 2, "#REF!")).to_csv(path := tmp_path / "trial.csv")
    with pytest.raises(hz.DataError, match="#REF! in row 3"):
        hz.fit(FORMULA, path)


@pytest.mark.parametrize("column_index", [0, 2, 4])
@pytest.mark.parametrize("row_offset", [1, 20])
def test_unmatched_quotes_are_rejected_and_quoted_newlines_are_read(
    column_index, row_offset, tmp_path
):
    data, path = DATA.copy(), tmp_path / "trial.csv"
    data.insert(column_index, "note", "fine")
    data.loc[[10, 10 + row_offset], "note"] = "QUOTEtall", "5 ft 9QUOTE"
    path.write_text(data.to_csv(index=False).replace("QUOTE", '"'))
    with pytest.raises(hz.DataError, match="never closed"):
        hz.fit(FORMULA, path)
    data.loc[10, "note"] = "fever, cough, rash\nthen pain, nausea, fatigue"
    data.to_csv(path, index=False)
    assert_same_fit(hz.fit(FORMULA, path))


@pytest.mark.parametrize(
    "number_format", ["{}%", "${}", "{} €", "4 0{},5", "({})", "{} years", "£1,0{}.50"]
)
def test_formatted_numbers_are_not_treated_as_factor(number_format):
    with pytest.raises(hz.DataError, match="looks like numbers"):
        hz.fit(FORMULA, DATA.assign(age=DATA.age.astype(int).map(number_format.format)))


def test_ambiguous_comma_in_quoted_numbers_is_rejected(tmp_path):
    DATA.assign(time=(DATA.time + 5000).map("{:,.0f}".format)).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(hz.DataError, match=r"'time' has 5,\d+.*thousands"):
        hz.fit(FORMULA, path)


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "footer",
    [
        [{"id": "Total", "time": DATA.time.sum(), "status": 1, "arm": "drug", "age": 60}],
        [{"time": "Grand total:", "status": 40}, {"time": "Mean", "age": 60}, {"id": "Source: x"}],
        [{"time": DATA.time.sum(), "status": DATA.status.sum(), "arm": "drug", "age": 60}],
    ],
    ids=["label", "several", "sums"],
)
def test_total_rows_are_dropped_with_warning(extension, footer, tmp_path):
    data = pd.concat([DATA.assign(id=DATA.index), pd.DataFrame(footer)])
    path = tmp_path / f"trial.{extension}"
    (data.to_csv if extension == "csv" else data.to_excel)(path, index=False)
    with pytest.warns(hz.DataWarning, match="Dropped the"):
        fit = hz.fit(FORMULA, path)
    assert_same_fit(fit)
    assert fit.notes[0].startswith("Dropped the")


def test_factor_level_named_total_is_retained(tmp_path):
    relabel_arms(("Total", "Partial")).sort_values("arm").to_csv(path := tmp_path / "trial.csv")
    assert_same_fit(hz.fit(FORMULA, path))


def test_sentinel_value_warns_unless_formula_recodes_it():
    data = DATA.assign(age=DATA.age.mask(DATA.index % 10 == 0, 999))
    with pytest.warns(hz.DataWarning, match="'age' has the extreme value 999 in 6 rows"):
        assert "999" in hz.fit(FORMULA, data).notes[0]
    with pytest.warns(hz.DataWarning, match="'time' has the extreme value 9999 in 1 row"):
        hz.kaplan_meier("Surv(time) ~ 1", DATA.assign(time=DATA.time.mask(DATA.index == 3, 9999)))
    with pytest.warns(hz.DataWarning, match="Dropped 6 rows"):
        fit = hz.fit("Surv(time, status) ~ arm + ifelse(age == 999, NA, age)", data)
    assert_same_fit(fit, hz.fit(FORMULA, data[data.age < 999]))


def test_arrow_input_preserves_category_order_and_index(tmp_path):
    data = DATA.astype({"arm": pd.CategoricalDtype(["drug", "control"], ordered=True)})
    data.set_index("age").to_parquet(indexed_path := tmp_path / "indexed.parquet")
    table = pa.Table.from_pandas(data).replace_schema_metadata()
    parquet.write_table(table, no_metadata_path := tmp_path / "plain.parquet")
    for source in (table, indexed_path, no_metadata_path):
        assert_same_fit(fit := hz.fit(FORMULA, source))
        assert "hazard:arm[T.control]" in get_coefficient_column(fit)
    assert (
        next(Table.iter_file_chunks(indexed_path, ())).select(["age"]).age.tolist()
        == DATA.age.tolist()
    )


def test_compressed_csv_is_read_and_truncated_archive_is_rejected(tmp_path):
    text = relabel_arms(("≥65", "<65")).to_csv().encode()
    (tmp_path / "trial.csv.xz").write_bytes(lzma.compress(text))
    with zipfile.ZipFile(tmp_path / "trial.csv.zip", "w") as archive:
        archive.writestr("trial.csv", text)
        archive.writestr("__MACOSX/._trial.csv", b"\0")
    for path in tmp_path.iterdir():
        assert_same_fit(hz.fit(FORMULA, path))
        path.write_bytes(path.read_bytes()[:200])
        with pytest.raises(hz.DataError, match="Cannot read"):
            hz.fit(FORMULA, path)


def test_csv_with_20_000_columns_is_read(tmp_path):
    names = [
        f"expression_of_the_transcript_with_the_long_identifier_{index}" for index in range(20_000)
    ]
    header, *lines = DATA[:12].to_csv(index=False).splitlines()
    rows = [f"{header},{','.join(names)}", *(line + ",0.25" * len(names) for line in lines)]
    (path := tmp_path / "wide.csv").write_text("\n".join(rows))
    assert_same_fit(hz.fit(FORMULA, path), hz.fit(FORMULA, DATA[:12]))


def test_column_name_in_flag_is_not_parsed_as_expression(tmp_path, capsys):
    names = {"age": "Weight(kg)", "arm": "arm, as `treated`", "status": "dead>0"}
    DATA.rename(columns=names).to_csv(path := tmp_path / "trial.csv")
    command = ["fit", str(path), "--time", "time", "--covariates", names["arm"], names["age"]]
    for event in ("dead>0", "dead>0 == 1"):
        assert main([*command, "--event", event]) == 0
        assert f"{hz.fit(FORMULA, DATA).log_likelihood:.2f}" in capsys.readouterr().out
