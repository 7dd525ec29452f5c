"""The `data` keys for files."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from foxhunt_lit.data.readers.columns import Role
from foxhunt_lit.data.readers.times import Clock
from foxhunt_lit.data.resample import BarSize
from foxhunt_lit.settings import Count, Flag, Name, Names, Whole


class ReadOptions(Clock):
    """docs/files.md describes each."""

    path: Path | None = None
    symbol: Names | None = None
    columns: dict[Role, Name] = {}
    decimal: Literal["point", "comma"] | None = None
    extra_features: Names = ()
    resample: BarSize | None = None
    bad_rows: Literal["refuse", "drop"] = "refuse"
    publisher: Whole | None = None
    levels: Annotated[Count, Field(le=100)] = 10
    adjust: Flag = True
    roll: Literal["auto"] | Flag = "auto"
