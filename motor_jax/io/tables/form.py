"""What a table's file cannot say about itself."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field

from motor_jax.messages import MotorError


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    """How to read a CSV or Excel file that is ambiguous.

    Parameters
    ----------
    encoding
        Of a CSV file, such as `cp1252`.
    dates
        `day-first` or `month-first`, for dates such as 01/02/2020. Or `excel`, for its serial numbers, such as 43862.
    decimal
        `point` or `comma`.
    sheet
        Of an Excel file.
    columns
        The table's own name for any of our columns.

    Examples
    --------
    >>> motor_jax.TableFormat(dates="day-first", columns={"text": "Report"})
    """

    encoding: str = "utf-8"
    dates: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.dates not in (None, "day-first", "month-first", "excel"):
            raise MotorError(f"--dates must be day-first, month-first or excel, not {self.dates!r}.")
        if self.decimal not in (None, "point", "comma"):
            raise MotorError(f"--decimal must be point or comma, not {self.decimal!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError as error:
            raise MotorError(
                f"--encoding {self.encoding}: is no encoding. Common ones are cp1252, latin-1 and utf-16."
            ) from error


PLAIN = TableFormat()
