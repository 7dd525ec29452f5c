"""The `data` keys for files."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer, PlainValidator

from foxhunt_lit.data import s3
from foxhunt_lit.data.readers.columns import Role
from foxhunt_lit.data.readers.times import Clock
from foxhunt_lit.data.resample import BarSize
from foxhunt_lit.settings import Count, Flag, Name, Names, Whole


def _place(path: object) -> Path | str | None:
    """An S3 address stays text, since a Path would lose one of its slashes."""
    if not isinstance(path, str | os.PathLike | None):
        raise ValueError("it should be a path, or s3://BUCKET/KEY")
    return path if path is None or (isinstance(path, str) and s3.is_address(path)) else Path(path)


class ReadOptions(Clock):
    """docs/files.md describes each."""

    path: Annotated[
        Path | str | None, PlainValidator(_place), PlainSerializer(lambda path: path and str(path), when_used="json")
    ] = None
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
