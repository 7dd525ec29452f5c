"""Reads spreadsheet workbooks. A sheet is written out as text, so titles and footers are found as they are in a CSV."""

import csv
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from foxhunt_lit.data.readers.dates import looks_like_a_time
from foxhunt_lit.data.readers.layout import has_known_header, is_value
from foxhunt_lit.data.readers.sources import require_to_fit
from foxhunt_lit.data.readers.table import Table
from foxhunt_lit.data.readers.text import EDGE_LINES, read_text
from foxhunt_lit.errors import InputError

ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def is_workbook(data: bytes) -> bool:
    if not data.startswith(ZIP):
        return data.startswith(OLD_EXCEL)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return lists_a_workbook(archive.namelist())


def lists_a_workbook(members: list[str]) -> bool:
    """Whether a zip file with these members is a workbook."""
    return "[Content_Types].xml" in members or "mimetype" in members


def sheets_of(path: Path, data: bytes) -> dict[str, bool]:
    """Each sheet's name, and whether it holds a table."""
    with _opened(path, data) as workbook:
        if len(names := workbook.sheet_names) == 1:
            return {names[0]: True}
        return {name: _is_table(_as_texts(_values(workbook, name, EDGE_LINES))) for name in names}


def read_sheet(path: Path, data: bytes, sheet: str | None) -> Table:
    """Reads one sheet. With no `sheet`, the workbook must have just one that holds a table."""
    tables = [sheet] if sheet else [name for name, is_table in sheets_of(path, data).items() if is_table]
    if len(tables) != 1:
        raise InputError(f"{path} has {len(tables)} sheets that hold a table.\nUnpack it, or save one sheet alone.")
    with _opened(path, data) as workbook:
        values = _values(workbook, tables[0])
    rows = _as_texts(values)
    used = [index for index, column in enumerate(zip(*rows, strict=True)) if any(column)]
    if not used:
        return Table.of(path, pa.table({}))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([row[index] for index in used] for row in rows)
    table = read_text(path, text.getvalue().encode())
    body = [values[line - 1] for line in table.lines.tolist()]
    # A table that has been reshaped has columns that the sheet lacks, and those have no header in it.
    numeric = tuple(
        name
        for name, index in zip(table.names, used, strict=False)
        if any(type(row[index]) in (int, float) for row in body)
        and (not table.named or any(row[index].strip() == name for row in rows[:EDGE_LINES]))
    )
    # If the table is wide, reshaping makes a column of symbols out of its header.
    above = [cell for row in values[: min(table.lines.tolist(), default=1) - 1] for cell in row]
    if "symbol" not in above and any(type(cell) in (int, float) for cell in above):
        numeric += ("symbol",)
    return replace(table, unit="row", readings=(f"the sheet {tables[0]!r}",), number_columns=numeric)


def first_sheet(path: Path, data: bytes) -> list[list[str]]:
    """The first sheet's rows, with each cell as text."""
    with _opened(path, data) as workbook:
        return _as_texts(_values(workbook, workbook.sheet_names[0]))


@contextmanager
def _opened(path: Path, data: bytes) -> Iterator[Any]:
    import python_calamine

    if data.startswith(ZIP):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            require_to_fit(path, sum(member.file_size for member in archive.infolist()), len(data))
    try:
        yield python_calamine.load_workbook(io.BytesIO(data))
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.\nSave it again, with no password.") from error


def _values(workbook: Any, sheet: str, most_rows: int | None = None) -> list[list[object]]:
    rows: list[list[object]] = workbook.get_sheet_by_name(sheet).to_python(skip_empty_area=False, nrows=most_rows)
    return rows


def _as_texts(rows: list[list[object]]) -> list[list[str]]:
    return [[_as_text(cell) for cell in row] for row in rows]


def _as_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A fourth decimal keeps 1.234 from being taken for a thousand where other cells are text with decimal commas.
        return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
    return " ".join(str(cell).splitlines())


def _is_table(rows: list[list[str]]) -> bool:
    """Whether a sheet has usual column names, or several rows that each have a time and a number."""
    dated = sum(any(map(looks_like_a_time, row)) and sum(map(is_value, row)) > 1 for row in rows)
    return dated > 1 or any(map(has_known_header, rows))
