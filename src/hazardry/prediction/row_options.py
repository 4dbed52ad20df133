"""The arguments of a prediction that select its rows and how they are averaged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from hazardry.data.columns.name_lists import to_name_list
from hazardry.errors import DataError


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """The row arguments of `predict`. Each field has the name of its argument."""

    given: float | str | None = None
    times: ArrayLike | None = None
    horizon: ArrayLike | None = None
    average: bool = False
    by: str | Sequence[str] | None = None
    at: Mapping[str, Any] | None = None
    standardise: Mapping[str, Mapping[Any, float]] | None = None
    net: bool = False
    uncured: bool = False

    def __post_init__(self) -> None:
        if self.times is not None and self.horizon is not None:
            raise DataError(
                "`times` counts from the origin and `horizon` from `given`. Pass only one of them."
            )

    @property
    def is_averaged(self) -> bool:
        """Whether the curves of the rows are averaged, in one group or in several."""
        return bool(self.average or to_name_list(self.by) or self.standardise)
