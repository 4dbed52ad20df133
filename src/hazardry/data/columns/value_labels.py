"""The labels that SPSS and Stata files attach to codes."""

from typing import Self


class ValueLabel(str):
    """A level that is displayed as its label text, and that also matches its `code`."""

    code: float | str

    def __new__(cls, text: str, code: float | str = 0.0) -> Self:
        label = super().__new__(cls, text)
        label.code = code
        return label
