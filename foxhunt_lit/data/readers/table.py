"""A Parquet or CSV file as named columns that remember where each value came from."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from foxhunt_lit.data.bars import Floats, Ints
from foxhunt_lit.errors import InputError

DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
EXPECTED = "Save it as Parquet, or as UTF-8 CSV with commas and one header row."


@dataclass(frozen=True)
class Table:
    path: Path
    columns: pa.Table
    lines: Ints
    """Each row's line in a text file, or its number in a Parquet file."""
    unit: str

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def value(self, column: str, row: int) -> str:
        """A cell as a message shows it."""
        value = self.columns[column][int(row)].cast(pa.string()).as_py()
        return repr(value[:60]) if value else "(empty)"

    def where(self, keep: np.ndarray) -> "Table":
        return self if keep.all() else replace(self, columns=self.columns.filter(keep), lines=self.lines[keep])

    def find(self, names: Sequence[str]) -> str | None:
        """The column called by the first of `names` that the file has, whatever its case and punctuation."""
        for name in names:
            exact = [column for column in self.columns.column_names if column == name]
            found = exact or [column for column in self.columns.column_names if _plain(column) == _plain(name)]
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns called {name}.\nRename or remove all but one.")
            if found:
                return found[0]
        return None

    def require(self, names: Sequence[str], role: str, fix: str) -> str:
        if (column := self.find(names)) is None:
            header = ", ".join(repr(name[:80]) for name in self.columns.column_names[:30])
            raise InputError(f"{self.path} has no {role} column. Its columns are: {header}.\n{fix}")
        return column

    def text(self, column: str) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(self._cast(column, pa.string())).fill_null("")

    def numbers(self, column: str) -> Floats:
        """A column as float64, with NaN for each cell that is not a number."""
        kind = self.columns[column].type
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            text = self.text(column)
            values = pc.if_else(pc.match_substring_regex(text, DECIMAL), text, None).cast(pa.float64())
        else:
            values = self._cast(column, pa.float64())
        return np.asarray(values.fill_null(np.nan))

    def _cast(self, column: str, kind: pa.DataType) -> pa.ChunkedArray:
        try:
            return self.columns[column].cast(kind, safe=False)
        except pa.ArrowException as error:
            raise InputError(
                f"{self.path}: column {column!r} holds {self.columns[column].type}, which cannot be read as {kind}."
            ) from error


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            head = file.read(4)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{path} is UTF-16 text.\n{EXPECTED}")
        table = _read_parquet(path) if head == b"PAR1" or path.suffix == ".parquet" else _read_csv(path)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.\nCheck the path; it is relative to {Path.cwd()}.") from error
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        cause = ascii(str(error).partition("\n")[0][:200])[1:-1]
        raise InputError(f"{path} cannot be read: {cause}\n{EXPECTED}") from error
    if not len(table):
        raise InputError(f"{path} has no rows.")
    return table


def _read_parquet(path: Path) -> Table:
    columns = pyarrow.parquet.ParquetFile(path).read()
    return Table(path, columns, np.arange(1, len(columns) + 1), "row")


def _read_csv(path: Path) -> Table:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    # One thread and no skipped lines keep line numbers true. Cells stay text, so that a bad one can be quoted.
    options = {
        "read_options": pyarrow.csv.ReadOptions(use_threads=False),
        "parse_options": pyarrow.csv.ParseOptions(ignore_empty_lines=False, invalid_row_handler=note),
    }
    try:
        with pyarrow.csv.open_csv(path, **options) as opening:
            as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(opening.schema.names, pa.string()))
        columns = pyarrow.csv.read_csv(path, convert_options=as_text, **options)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, line {row.number}: {row.actual_columns} fields, where line 1 has {row.expected_columns}: "
            f"{row.text[:80]!r}.\nCorrect the line. The file should have commas between fields and one header row."
        ) from error
    if columns.num_columns == 1:
        raise InputError(f"{path}, line 1: no commas in {columns.column_names[0][:80]!r}.\n{EXPECTED}")
    filled = np.any([np.asarray(pc.not_equal(column, "")) for column in columns.columns], axis=0)
    return Table(path, columns, np.arange(2, len(columns) + 2), "line").where(filled)
