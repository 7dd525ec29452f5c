"""Reads CSV and other delimited text, as people save it."""

import csv
import io
import re
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from foxhunt_lit.data.readers.layout import (
    SEPARATORS,
    SPACING,
    Layout,
    find_layout,
    find_separator,
    footer_length,
    split,
)
from foxhunt_lit.data.readers.numbers import decimal_mark
from foxhunt_lit.data.readers.table import Table
from foxhunt_lit.data.readers.wide import stacked
from foxhunt_lit.errors import InputError
from foxhunt_lit.notices import Notice

USUAL_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "cp932", "gb18030")
# The digits, punctuation and control characters of ASCII, apart from the line end.
NOT_LETTERS = bytes(range(64)).replace(b"\n", b"")
EDGE_BYTES, EDGE_LINES, SAMPLED_ROWS = 2**18, 60, 300
# Lines with the wrong number of fields are counted up to this many, so that a large bad file is refused quickly.
MOST_RAGGED = 10_000


def as_utf8(path: Path, data: bytes, encoding: str | None = None) -> tuple[bytes, str]:
    """The text in UTF-8 with no byte order mark, and its original encoding, which is detected unless it is given."""
    if encoding is None and data.isascii():
        return data, "utf-8"
    if encoding is None:
        import chardet

        encoding = chardet.detect(_words(data), max_bytes=len(data), include_encodings=USUAL_ENCODINGS)["encoding"]
    try:
        return data.decode(encoding := (encoding or "utf-8").lower()).removeprefix("\ufeff").encode(), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} is not text in {encoding}: line {line} has the bytes {data[error.start : error.end]!r}.\n"
            "If it is text, name its encoding, as in data.encoding=cp1252. Or save it as Parquet, or as CSV in UTF-8."
        ) from error


def _words(data: bytes) -> bytes:
    """The letters of the lines that are not ASCII, without repeats. A table's numbers would otherwise outweigh them."""
    lines = list(filterfalse(bytes.isascii, io.BytesIO(data)))
    letters = b"".join(lines).translate(None, NOT_LETTERS).lower()
    return b"".join(dict.fromkeys(io.BytesIO(letters)))


def read_text(path: Path, data: bytes) -> Table:
    """Reads UTF-8 text as a table. Cells stay text, so that an error message can quote a bad one."""
    notices = []
    if b"\0" in data:
        count, data = data.count(b"\0"), data.replace(b"\0", b"")
        text = f"{path}: left out {count:,} NUL bytes. If the file is UTF-16, pass data.encoding=utf-16-le."
        notices.append(Notice("files have NUL bytes", path, text))
    if data.count(b"\r", 0, EDGE_BYTES) > 2 * data.count(b"\n", 0, EDGE_BYTES):
        data = data.replace(b"\r", b"\n")
    head = data[:EDGE_BYTES].split(b"\n")[:EDGE_LINES]
    tail = data[-EDGE_BYTES:].split(b"\n")[-EDGE_LINES:]
    try:
        separator = find_separator([_decoded(line) for line in head])
        layout = find_layout([split(_decoded(line), separator) for line in head])
        footer = tail[len(tail) - footer_length([split(_decoded(line), separator) for line in tail]) :]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from error
    if layout is None:
        raise InputError(
            f"{path}, line 1: {_decoded(head[0])[:80]!r} does not start a table.\n"
            "A table has times and numbers, with commas, semicolons, tabs, bars or spaces between them."
        )
    if layout.first_line > layout.header_line + 1 and head[layout.first_line - 1].count(b'"') % 2:
        # The first row starts on the line before, with a quoted line break.
        layout = replace(layout, first_line=layout.first_line - 1)
    start = sum(len(line) + 1 for line in head[: layout.first_line])
    body = memoryview(data)[start : max(len(data) - sum(len(line) + 1 for line in footer), 0)]
    table = _rows(path, body, separator, layout)

    sample = table.columns.take(np.unique(np.linspace(0, len(table) - 1, min(len(table), SAMPLED_ROWS)).astype(int)))
    cells = (cell.strip() for column in sample.columns[:40] for cell in column.to_pylist())
    notes = [_decoded(line) for line in footer if line.strip(b" \t\r,;|")] if len(table) else []
    footers = [f"{path}: left out a footer of {len(notes)} lines: {note[:60]!r}." for note in notes[:1]]
    table = replace(
        table,
        decimal=decimal_mark(cells, separator),
        readings=(f"{SEPARATORS[separator]} between fields, and rows from line {layout.first_line + 1}",),
        notices=(*notices, *table.notices, *(Notice("files have a footer", path, text) for text in footers)),
    )
    return stacked(table, layout.names, layout.symbols) if layout.symbols else table


def _decoded(line: bytes) -> str:
    # Errors are ignored because the sampled bytes may start or end in the middle of a character.
    return line.decode(errors="ignore").rstrip("\r")


def _rows(path: Path, body: memoryview, separator: str, layout: Layout) -> Table:
    names, skipped, ragged = layout.names, list[pyarrow.csv.InvalidRow](), list[pyarrow.csv.InvalidRow]()
    if separator == " ":
        body, separator = memoryview(re.sub(SPACING.encode(), b"\t", body)), "\t"
    elif f'{separator} "'.encode() in bytes(body[:EDGE_BYTES]):
        body = memoryview(bytes(body).replace(f'{separator} "'.encode(), f'{separator}"'.encode()))

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        harmless = not row.text.strip(f" \t{separator}") or row.text.startswith("#")
        (skipped if harmless else ragged).append(row)
        return "skip" if len(ragged) < MOST_RAGGED else "error"

    numbered = [str(index) for index in range(len(names))]
    try:
        # Line numbers stay correct only with one thread, and with every skipped line passed to the handler.
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(body if len(body) else b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=numbered, block_size=2**23),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string())),
        ).rename_columns(names)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise _ragged_lines(path, ragged, separator, layout) from error
    if ragged:
        raise _ragged_lines(path, ragged, separator, layout)

    lines = (
        np.delete(np.arange(len(columns) + len(skipped)), [row.number - 1 for row in skipped]) + layout.first_line + 1
    )
    filled, again = np.zeros(len(columns), bool), np.full(len(columns), layout.named)
    for name, column in zip(names, columns.columns, strict=True):
        if not filled.all() or again.any():
            cells = pc.utf8_trim(column, " \t\ufeff")
            filled |= np.asarray(pc.not_equal(cells, ""))
            again &= np.asarray(pc.equal(cells, name))
    repeats = Notice("files repeat their header", path, f"{path}: left out {again.sum():,} repeats of the header.")
    return Table(path, columns, lines, "line", layout.named, notices=(repeats,) if again.any() else ()).where(
        filled & ~again
    )


def _ragged_lines(path: Path, rows: list[pyarrow.csv.InvalidRow], separator: str, layout: Layout) -> InputError:
    first, fix = rows[0], "Correct the line."
    if len(rows) > 1:
        fix = f"{'At least ' * (len(rows) >= MOST_RAGGED)}{len(rows):,} lines have the wrong number of fields. "
        if separator == "," and all(row.actual_columns > row.expected_columns for row in rows):
            fix += "If numbers or names have commas in them, save the file with quotes or with semicolons."
        else:
            fix += "If tables with different columns were joined, save each as a file of its own."
    return InputError(
        f"{path}, line {layout.first_line + first.number}: {first.actual_columns} fields, where line "
        f"{layout.header_line + 1} has {first.expected_columns}: {first.text[:80]!r}.\n{fix}"
    )
