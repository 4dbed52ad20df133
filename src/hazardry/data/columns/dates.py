"""Recognizes and parses columns of dates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import raise_for_invalid_rows
from hazardry.errors import DataError, DataWarning, format_count, format_list
from hazardry.runtime.context import warn_caller

# The results of `pd.api.types.infer_dtype` for dates and timestamps.
_DATE_KINDS = {"date", "datetime", "datetime64"}
_TIME_PATTERN = (
    r"(?:[T ]+(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<meridiem>[ap]m)?)?"
)
# Two numeric fields need a separator between them: otherwise 2014-12 would be 2014-1-2.
_FIELD_BOUNDARY = r"(?!(?<=\d)\d)"
# The fields a, b and c are the day, the month and the year, in an order that is determined later.
_DATE_PATTERN = (
    rf"^(?P<a>\d{{1,4}}|[a-z]{{3,9}})(?P<separator>[-/. ]*){_FIELD_BOUNDARY}"
    rf"(?P<b>\d\d?|[a-z]{{3,9}})[-/., ]*?{_FIELD_BOUNDARY}(?P<c>\d{{4}}|\d\d?){_TIME_PATTERN}$"
)
_MONTHS = {
    name: str(number)
    for number, name in enumerate(
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1
    )
}
_EPOCH = np.datetime64(0, "us")
_DAY = np.timedelta64(1, "D")
# Integers in these formats, other than the first, are rejected. Their differences would be wrong.
_COMPACT_FORMATS = ("%Y%m%d", "%y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m")
# With fewer distinct values than this, integers may match the other formats by coincidence.
_MIN_SHORT_DATE_COUNT = 5
# A numeric column whose values never exceed this has too few digits for any of those formats.
_MIN_COMPACT_DATE = 1e5
# Integers count as dates if at least half of them parse to a year in this range.
_PLAUSIBLE_YEARS = (1900, 2100)
# Detection reads only this many non-missing rows, so that its cost does not grow with the data.
_PROBE_ROW_COUNT = 200
# Databases write 9999-12-31 for a date that has not occurred.
_PLACEHOLDER_YEAR = 9000


def is_stored_date(column: pd.Series[Any]) -> bool:
    """Return whether the type of `column` is a date or a timestamp."""
    return column.dtype.kind not in "biuf" and pd.api.types.infer_dtype(column) in _DATE_KINDS


def is_date_column(column: pd.Series[Any]) -> bool:
    """Return whether the text or the integers in `column` are meant as dates."""
    sample = column.dropna()[:_PROBE_ROW_COUNT]
    if pd.api.types.is_numeric_dtype(column) and not (
        len(sample) and sample.max() > _MIN_COMPACT_DATE
    ):
        return False
    texts = sample.astype(str).str.strip().str.lower().str.removesuffix(".0")
    if texts.str.match(r"\w+[-/. ]+\w+[-/., ]+\d\d|\d\d?[a-z]{3}\d\d").any():
        return True
    texts = texts[texts != ""]
    for date_format in _COMPACT_FORMATS:
        width = len(pd.Timestamp(2000, 1, 1).strftime(date_format))
        # A leading zero is lost when the day, the month or a short year comes first.
        candidates = texts[texts.str.fullmatch(rf"\d{{{width - 1},{width}}}")].str.zfill(width)
        years = pd.to_datetime(candidates, format=date_format, errors="coerce").dt.year
        has_enough_values = (
            date_format == _COMPACT_FORMATS[0] or texts.nunique() >= _MIN_SHORT_DATE_COUNT
        )
        if has_enough_values and 2 * years.between(*_PLAUSIBLE_YEARS).sum() >= max(len(texts), 1):
            return True
    return False


def to_days(column: pd.Series[Any]) -> FloatArray:
    """Return a column of dates or timestamps as days since 1970, with NaN where it is missing."""
    timestamps = pd.to_datetime(column, utc=True).dt.tz_localize(None)
    return np.asarray((timestamps.to_numpy("datetime64[us]") - _EPOCH) / _DAY)


def parse_dates(columns: Sequence[pd.Series[Any]]) -> list[pd.Series[Any]]:
    """Return the `columns` as datetime64. Together they must determine the day-month order."""
    # Each column has two interpretations: with the day first, and with the month first.
    interpretations = [_parse_both_orders(column) for column in columns]
    invalid_masks = [
        np.isnan(np.array(pair)) & _is_present(column)
        for column, pair in zip(columns, interpretations, strict=True)
    ]
    invalid_counts = np.sum([[mask.sum() for mask in masks] for masks in invalid_masks], axis=0)
    order = int(invalid_counts.argmin())
    for column, masks in zip(columns, invalid_masks, strict=True):
        raise_for_invalid_rows(
            masks[order],
            column,
            "A date must exist, and have four digits in its year",
            "Write it as 2024-03-31.",
        )
    if not invalid_counts.any() and not all(
        np.array_equal(pair[0], pair[1], equal_nan=True) for pair in interpretations
    ):
        raise DataError(
            f"The dates in {format_list(column.name for column in columns)} could have the day "
            "first or the month first. Write them as 2024-03-31."
        )
    results: list[pd.Series[Any]] = []
    for column, pair in zip(columns, interpretations, strict=True):
        timestamps = _EPOCH + np.rint(pair[order] * 86_400_000).astype("timedelta64[ms]")
        results.append(pd.Series(timestamps, column.index, name=column.name))
        if count := int((results[-1].dt.year > _PLACEHOLDER_YEAR).sum()):
            warn_caller(
                f"Column {column.name!r} has {results[-1].max():%Y-%m-%d} in "
                f"{format_count(count, 'row')}, and it is read as a date. If it stands for an "
                "open end, limit it, as in pmin(end, as.Date('2024-03-31')).",
                DataWarning,
            )
    return results


def _is_present(column: pd.Series[Any]) -> Any:
    return (column.notna() & (column != "")).to_numpy(bool, na_value=False)


def _parse_both_orders(column: pd.Series[Any]) -> list[FloatArray]:
    """Return `column` as days since 1970, parsed with the day first and with the month first."""
    if is_stored_date(column):
        return [to_days(column)] * 2
    codes, values = pd.factorize(column)
    texts = pd.Series(values.astype(str)).str.strip().str.removesuffix(".0")
    iso_dates = pd.to_datetime(
        texts.where(texts.str.match(r"\d{4}\D\d\d\D\d\d|(1[89]|2[01]|99)\d{6}($|[T ])")),
        format="ISO8601",
        utc=True,
        errors="coerce",
    )
    if not iso_dates.hasnans:
        return [np.append(to_days(iso_dates), np.nan)[codes]] * 2
    texts = texts.str.lower().str.replace("t(?=\\d\\d:)", " ", regex=True)
    fields = texts.str.extract(_DATE_PATTERN)
    first, second, third = (
        pd.to_numeric(fields[key].str[:3].map(_MONTHS).fillna(fields[key]), errors="coerce")
        for key in "abc"
    )
    hour = fields.hour.astype(float).fillna(0)
    hour = hour.where(fields.meridiem.isna(), hour % 12 + 12 * (fields.meridiem == "pm"))
    day_fraction = (
        hour * 3600
        + fields.minute.astype(float).fillna(0) * 60
        + fields.second.astype(float).fillna(0)
    ) / 86400
    is_year_first = first > 999
    # A month name determines the order, and so do dots as separators and a leading year.
    is_ambiguous = fields.b.str.isdigit().eq(True) & (fields.separator != ".") & ~is_year_first
    interpretations = []
    for prefers_month_first in (False, True):
        is_month_first = fields.a.str.isalpha().eq(True) | (prefers_month_first & is_ambiguous)
        year = first.where(is_year_first, third)
        month = first.where(is_month_first, second)
        day = third.where(is_year_first, second.where(is_month_first, first))
        dates = pd.DataFrame({"year": year.where(year > 999), "month": month, "day": day})
        days = to_days(pd.to_datetime(dates, errors="coerce")) + day_fraction.to_numpy()
        days = np.where(iso_dates.isna(), days, to_days(iso_dates))
        interpretations.append(np.append(days, np.nan)[codes])
    return interpretations
