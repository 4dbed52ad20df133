"""Writes the sheets of the workbook.

Row and column indices start at 0, as in XlsxWriter. Row numbers, which formulas use, start at 1.
"""

import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name, xl_range, xl_rowcol_to_cell

from hazardry.arrays import FloatArray
from hazardry.data.design import Covariates, Design
from hazardry.export.workbook.formulas import ParameterCells, add_cumulative_hazard_columns
from hazardry.filesystem.atomic import write_atomically
from hazardry.model.layout import ParameterLayout
from hazardry.model.survival_model import PREDICTOR_COUNT

_INSTRUCTIONS = (
    "Yellow cells are inputs: the cycle length and the draw on Survival, and the covariates on "
    "Profiles. Draw 0 is the estimate. Each Working sheet derives the curve of one profile.",
    "Parameters are on the estimation scale, where their distribution is closest to normal. Each "
    "effect multiplies its covariate minus the centre beside it, so the baseline parameters apply "
    "at those centres. The summary below gives them at the reference profile.",
    "A transition probability is the probability of the event during a cycle, conditional on "
    "survival to its start. To generate a new draw, add the Cholesky factor times a vector of "
    "standard normal values to the estimate.",
)
# The row index of the table header on the Survival sheet, below the inputs.
_SURVIVAL_HEADER_ROW = 5
# The row number of cycle 0 on the Survival sheet.
_FIRST_CYCLE_ROW_NUMBER = _SURVIVAL_HEADER_ROW + 2
# The index of the column "in use" on the Parameters sheet.
_ACTIVE_VALUE_COLUMN = 5
# The index of the first profile's column on the Profiles sheet.
_FIRST_PROFILE_COLUMN = 3
# The column widths, in characters, of the tables and of the About sheet.
_TABLE_COLUMN_WIDTH = 18
_ABOUT_COLUMN_WIDTH = 125


@dataclass(frozen=True, kw_only=True)
class WorkbookContents:
    """The values that a workbook shows.

    Attributes:
        covariance_factor: A matrix L with a row per coefficient, such that L L' is the covariance.
        draws: Coefficients, of shape (draw_count, coefficient_count).
        times: The start of each cycle from 0, and the end of the last.
        cumulative_hazard: Shape (profile_count, time_count). It gives the cached values of the
            formulas, for viewers that do not recalculate.
    """

    layout: ParameterLayout
    design: Design
    coefficients: FloatArray
    covariance_factor: FloatArray
    draws: FloatArray
    profile_labels: Sequence[str]
    covariates: Covariates
    times: FloatArray
    cumulative_hazard: FloatArray
    summary: str


@dataclass(frozen=True)
class _CellFormula:
    """A formula without its leading "=", and the value to show until it is recalculated."""

    text: str
    cached_value: float | str = ""


def write_workbook(path: str | os.PathLike[str], workbook_contents: WorkbookContents) -> None:
    """Write `workbook_contents` to an .xlsx file at `path`, atomically."""
    # XlsxWriter leaves its archive open if a write fails, so it writes only to memory.
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        _WorkbookWriter(workbook, workbook_contents).write_sheets()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def _format_absolute_address(sheet_name: str, row_index: int, column_index: int) -> str:
    return f"{sheet_name}!{xl_rowcol_to_cell(row_index, column_index, True, True)}"


def _fill_row_number(template: str, time_index: int) -> str:
    """Replace each "#" in `template` with the row number of `time_index` on a Working sheet."""
    return template.replace("#", str(time_index + 1))


def _format_scale(is_log_scale: bool) -> str:
    return "log" if is_log_scale else "as it is"


def _write_rows(
    sheet: Any,
    first_row: int,
    rows: Iterable[Iterable[Any]],
    cell_format: Any = None,
    first_column: int = 0,
) -> None:
    """Write `rows` to `sheet`, skipping None and non-finite numbers.

    Only a `_CellFormula` is written as a formula. A string stays text even if it starts with "=".
    """
    for row_index, row in enumerate(rows, first_row):
        for column_index, cell in enumerate(row, first_column):
            if isinstance(cell, _CellFormula):
                sheet.write_formula(
                    row_index, column_index, f"={cell.text}", cell_format, cell.cached_value
                )
            elif isinstance(cell, str):
                sheet.write_string(row_index, column_index, cell, cell_format)
            elif cell is not None and np.isfinite(cell):
                sheet.write_number(row_index, column_index, cell, cell_format)


class _WorkbookWriter:
    """Writes a `WorkbookContents` to an open XlsxWriter workbook."""

    def __init__(self, workbook: Any, workbook_contents: WorkbookContents) -> None:
        self._workbook = workbook
        self._contents = workbook_contents
        self._header_format = workbook.add_format(
            {"bold": True, "text_wrap": True, "bottom": 1, "valign": "top"}
        )
        self._input_format = workbook.add_format(
            {"bg_color": "#FFF2CC", "border": 1, "border_color": "#BFBFBF"}
        )

    def write_sheets(self) -> None:
        """Write every sheet, each after the sheets that its formulas refer to."""
        # Tabs appear in the order of creation, and the sheets with inputs come first.
        for name in ("Survival", "Profiles"):
            self._workbook.add_worksheet(name)
        coefficient_addresses = self._write_parameters()
        cumulative_hazard_templates = [
            self._write_working_sheet(profile_index, cells)
            for profile_index, cells in enumerate(self._write_profiles(coefficient_addresses))
        ]
        self._write_survival(cumulative_hazard_templates)
        self._write_about()

    def _write_table(
        self,
        sheet_name: str,
        header: Sequence[str],
        rows: Iterable[Iterable[Any]],
        header_row: int = 0,
    ) -> Any:
        """Write a table with a frozen header, creating its sheet if needed. Return the sheet."""
        workbook = self._workbook
        sheet = workbook.get_worksheet_by_name(sheet_name) or workbook.add_worksheet(sheet_name)
        _write_rows(sheet, header_row, [header], self._header_format)
        _write_rows(sheet, header_row + 1, rows)
        sheet.set_column(0, len(header), _TABLE_COLUMN_WIDTH)
        sheet.freeze_panes(header_row + 1, 1)
        return sheet

    def _write_parameters(self) -> dict[Any, str]:
        """Write the Parameters sheet and those of the covariance and the draws.

        Returns:
            The address of the value in use, for each effect and each (parameter index, stratum
            index). The stratum index of a fixed parameter is None.
        """
        layout, design = self._contents.layout, self._contents.design
        stratum_suffixes = [f"[{label}]" for label in design.stratum_labels] or [""]
        keys: list[Any] = [
            *(
                (parameter_index, stratum_index)
                for stratum_index in range(layout.stratum_count)
                for parameter_index in layout.free_parameters
            ),
            *layout.effects,
            *((parameter_index, None) for parameter_index in layout.fixed_parameters),
            *layout.fixed_effects,
        ]
        values = [
            *self._contents.coefficients,
            *layout.fixed_parameters.values(),
            *layout.fixed_effects.values(),
        ]
        standard_errors = np.linalg.norm(self._contents.covariance_factor, axis=1)
        rows = []
        for index, (key, value) in enumerate(zip(keys, values, strict=True)):
            if isinstance(key, tuple):
                parameter_index, stratum_index = key
                parameter = layout.model.parameters[parameter_index]
                suffix = "" if stratum_index is None else stratum_suffixes[stratum_index]
                row = ["baseline", parameter.name + suffix, _format_scale(parameter.is_log_scale)]
            else:
                row = [key.block, design.names[key.column], _format_scale(False)]
            estimate_cell = f"D{index + 2}"
            if index < layout.size:
                draw_range = xl_range(1, index + 1, len(self._contents.draws), index + 1)
                formula = f"IF(draw=0,{estimate_cell},INDEX(Draws!{draw_range},draw))"
                rows.append([*row, value, standard_errors[index], _CellFormula(formula, value)])
            else:
                rows.append([*row, value, "held", _CellFormula(estimate_cell, value)])
        self._write_table(
            "Parameters", ["block", "term", "scale", "estimate", "std error", "in use"], rows
        )
        self._write_uncertainty([f"{block}:{term}" for block, term, *_ in rows[: layout.size]])
        return {
            key: _format_absolute_address("Parameters", index + 1, _ACTIVE_VALUE_COLUMN)
            for index, key in enumerate(keys)
        }

    def _write_uncertainty(self, labels: Sequence[str]) -> None:
        """Write the Covariance, Cholesky and Draws sheets, with `labels` for the coefficients."""
        factor = self._contents.covariance_factor
        # QR gives a Cholesky factor even if a parameter on its boundary has zero variance.
        upper = np.linalg.qr(np.hstack([factor, np.zeros((len(labels), len(labels)))]).T).R
        # Adding 0.0 turns -0.0 into 0.0.
        cholesky_factor = upper.T * np.where(np.diag(upper) < 0, -1, 1) + 0.0
        for name, matrix in (("Covariance", factor @ factor.T), ("Cholesky", cholesky_factor)):
            rows = ([label, *row] for label, row in zip(labels, matrix, strict=True))
            self._write_table(name, ["", *labels], rows)
        draw_rows = ([number, *draw] for number, draw in enumerate(self._contents.draws, 1))
        self._write_table("Draws", ["draw", *labels], draw_rows)

    def _write_profiles(self, addresses: dict[Any, str]) -> list[ParameterCells]:
        """Write the Profiles sheet, and return each profile's cells of predictors and parameters.

        The sheet has three sections: the covariates, each effect times its centered covariate,
        and the totals of those products. `addresses` is the result of `_write_parameters`.
        """
        layout, design = self._contents.layout, self._contents.design
        covariates, labels = self._contents.covariates, self._contents.profile_labels
        column_indices = range(_FIRST_PROFILE_COLUMN, _FIRST_PROFILE_COLUMN + len(labels))
        letters = [xl_col_to_name(index) for index in column_indices]
        padding = [""] * len(labels)

        sheet = self._write_table(
            "Profiles", ["Covariates", "", "", *labels], ([name] for name in design.names)
        )
        uncentered_values = covariates.matrix[1:] + design.means[:, None]
        _write_rows(sheet, 1, uncentered_values, self._input_format, _FIRST_PROFILE_COLUMN)

        effects = [*layout.effects, *layout.fixed_effects]
        header_row = len(design.names) + 2
        _write_rows(
            sheet, header_row, [["Effects", "block", "centre", *padding]], self._header_format
        )
        for row_index, effect in enumerate(effects, header_row + 1):
            center = (layout.means - layout.compute_mean_offsets(effect.block))[effect.column]
            products = (
                _CellFormula(f"{addresses[effect]}*({letter}{effect.column + 2}-$C{row_index + 1})")
                for letter in letters
            )
            _write_rows(
                sheet, row_index, [[design.names[effect.column], effect.block, center, *products]]
            )

        # The row numbers of the first and the last effect.
        first, last = header_row + 2, header_row + 1 + len(effects)
        _write_rows(sheet, last + 1, [["Totals", "scale", "", *padding]], self._header_format)
        first_total_row = last + 2
        parameters = layout.model.parameters
        names = [f"predictor u{number}" for number in range(1, PREDICTOR_COUNT + 1)]
        names += [parameter.name for parameter in parameters]
        strata = np.zeros(len(labels), int) if covariates.stratum is None else covariates.stratum
        for index, name in enumerate(names):
            parameter_index = index - PREDICTOR_COUNT
            is_parameter = parameter_index >= 0
            totals = []
            for letter, stratum_index in zip(letters, strata, strict=True):
                terms = []
                if is_parameter:
                    terms.append(
                        addresses.get((parameter_index, stratum_index))
                        or addresses[parameter_index, None]
                    )
                terms += [
                    f'SUMIF($B{first}:$B{last},"{block}",{letter}{first}:{letter}{last})'
                    for block in layout.blocks
                    if layout.build_loading(block)[index]
                ]
                totals.append(_CellFormula("+".join(terms) or "0"))
            scale = _format_scale(is_parameter and parameters[parameter_index].is_log_scale)
            _write_rows(sheet, first_total_row + index, [[name, scale, None, *totals]])
        return [
            {
                name: _format_absolute_address("Profiles", row_index, column_index)
                for row_index, name in enumerate(names, first_total_row)
            }
            for column_index in column_indices
        ]

    def _write_working_sheet(self, profile_index: int, cells: ParameterCells) -> str:
        """Write a profile's sheet of intermediate values, which has a row per positive time.

        Returns:
            The address of its cumulative hazard, with "#" for the row number.
        """
        times = self._contents.times
        header, templates = ["time"], []

        def add_column(title: str, template: str) -> str:
            header.append(title)
            templates.append(template)
            return f"{xl_col_to_name(len(templates))}#"

        result_cell = add_cumulative_hazard_columns(add_column, "A#", cells, self._contents.layout)
        background = np.zeros((len(times), 0))
        if population_hazard := self._contents.covariates.population_hazard:
            background_cell = f"{xl_col_to_name(len(templates) + 2)}#"
            result_cell = add_column("H from all causes", f"{result_cell}+{background_cell}")
            header.append("H of the population")
            background = population_hazard.compute_cumulative_hazard(
                times[None], np.array([profile_index])
            ).T
        rows = (
            [
                _CellFormula(f"Survival!B{_FIRST_CYCLE_ROW_NUMBER + time_index}"),
                *(_CellFormula(_fill_row_number(template, time_index)) for template in templates),
                *background[time_index],
            ]
            for time_index in range(1, len(times))
        )
        sheet_name = f"Working {profile_index + 1}"
        self._write_table(sheet_name, header, rows)
        return f"'{sheet_name}'!{result_cell}"

    def _write_survival(self, templates: Sequence[str]) -> None:
        """Write the Survival sheet, from each profile's result of `_write_working_sheet`."""
        times = self._contents.times
        # The population hazard is written as constants for `times`, so the cycle cannot change.
        is_cycle_fixed = self._contents.covariates.population_hazard is not None
        rows = []
        for index, time in enumerate(times):
            time_formula = _CellFormula(f"A{_FIRST_CYCLE_ROW_NUMBER + index}*cycle_length", time)
            time_cell = time if is_cycle_fixed else time_formula
            rows.append([index, time_cell, *self._build_probability_formulas(templates, index)])
        header = [
            f"{quantity}: {label}"
            for quantity in ("survival", "transition")
            for label in self._contents.profile_labels
        ]
        sheet = self._write_table(
            "Survival", ["cycle", "time", *header], rows, _SURVIVAL_HEADER_ROW
        )
        # The first line of a summary is "Formula", then the formula.
        model_formula = self._contents.summary.partition("\n")[0].split(maxsplit=1)[1]
        _write_rows(sheet, 0, [[model_formula], [], ["Length of a cycle"], ["Draw (0 for none)"]])
        cycle_format = None if is_cycle_fixed else self._input_format
        _write_rows(sheet, 2, [[times[1]]], cycle_format, first_column=1)
        _write_rows(sheet, 3, [[0]], self._input_format, first_column=1)
        draw_count = len(self._contents.draws)
        sheet.data_validation(
            "B4",
            {"validate": "integer", "criteria": "between", "minimum": 0, "maximum": draw_count},
        )
        for name, cell in (("cycle_length", "$B$3"), ("draw", "$B$4")):
            self._workbook.define_name(name, f"=Survival!{cell}")
        sheet.insert_chart(
            _SURVIVAL_HEADER_ROW + 1,
            3 + len(header),
            self._build_survival_chart(),
            {"x_scale": 1.3, "y_scale": 1.5},
        )

    def _build_probability_formulas(
        self, templates: Sequence[str], time_index: int
    ) -> list[_CellFormula]:
        """Return each profile's survival, then, after time 0, each transition probability."""
        end_cells, start_cells = (
            [_fill_row_number(template, index) if index > 0 else "0" for template in templates]
            for index in (time_index, time_index - 1)
        )
        cumulative = self._contents.cumulative_hazard
        formulas = [
            _CellFormula(f"EXP(-{end})", survival)
            for end, survival in zip(end_cells, np.exp(-cumulative[:, time_index]), strict=True)
        ]
        if time_index > 0:
            increments = cumulative[:, time_index] - cumulative[:, time_index - 1]
            probabilities = np.nan_to_num(-np.expm1(-increments), nan=1)
            formulas += [
                _CellFormula(f"IF({end}>1E+300,1,1-EXP({start}-{end}))", probability)
                for end, start, probability in zip(
                    end_cells, start_cells, probabilities, strict=True
                )
            ]
        return formulas

    def _build_survival_chart(self) -> Any:
        """Return a chart of each profile's survival column against the time column."""
        chart = self._workbook.add_chart({"type": "scatter", "subtype": "straight"})
        first_row = _SURVIVAL_HEADER_ROW + 1
        last_row = _SURVIVAL_HEADER_ROW + len(self._contents.times)
        for column_index in range(2, 2 + len(self._contents.profile_labels)):
            chart.add_series(
                {
                    "name": ["Survival", _SURVIVAL_HEADER_ROW, column_index],
                    "categories": ["Survival", first_row, 1, last_row, 1],
                    "values": ["Survival", first_row, column_index, last_row, column_index],
                }
            )
        chart.set_y_axis({"min": 0, "max": 1})
        chart.set_legend({"position": "bottom"})
        return chart

    def _write_about(self) -> None:
        """Write the About sheet, with the instructions and the summary of the result."""
        sheet = self._workbook.add_worksheet("About")
        sheet.set_column(0, 0, _ABOUT_COLUMN_WIDTH)
        wrapped_format = self._workbook.add_format({"text_wrap": True})
        _write_rows(sheet, 0, ([text] for text in _INSTRUCTIONS), wrapped_format)
        monospace_format = self._workbook.add_format({"font_name": "Courier New", "font_size": 10})
        summary_rows = ([line] for line in self._contents.summary.splitlines())
        _write_rows(sheet, len(_INSTRUCTIONS) + 1, summary_rows, monospace_format)
