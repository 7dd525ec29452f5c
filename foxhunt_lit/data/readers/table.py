"""A file as named columns, with each row's line number for error messages."""

import shlex
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foxhunt_lit.data.bars import Floats, Ints
from foxhunt_lit.data.readers.names import plain, without_units
from foxhunt_lit.data.readers.numbers import Mark, marks_that_fit, parse_numbers
from foxhunt_lit.errors import InputError
from foxhunt_lit.notices import Notice

BLANKS = ("", "-", "--", "n/a", "na", "nan", "null", "none", "#n/a")
YES, NO = ("true", "t", "yes", "y", "1", "1.0", "1,0"), ("false", "f", "no", "n", "0", "0.0", "0,0")


def pasteable(columns: Mapping[str, str]) -> str:
    """The `data.columns` keys that give these roles to these columns, quoted for a shell."""
    return " ".join(f"data.columns.{role}={shlex.quote(name)}" for role, name in columns.items())


@dataclass(frozen=True)
class Table:
    path: Path
    columns: pa.Table
    lines: Ints
    """Each row's line in a text file, or its number in any other."""
    unit: str = "row"
    named: bool = True
    """Whether the file has a header. Without one, the columns are called 1, 2, 3 and so on."""
    decimal: Mark | None = "."
    """The decimal mark, or None if the file does not show which it is."""
    fixed_point: bool = False
    """Whether its prices are known to be Databento's integers."""
    number_columns: tuple[str, ...] = ()
    """The columns of a workbook in which some cell is stored as a number, whose display format is unknown."""
    readings: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()

    @staticmethod
    def of(path: Path, columns: pa.Table, unit: str = "row") -> "Table":
        return Table(path, columns, np.arange(1, len(columns) + 1), unit)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return self.columns.column_names

    @property
    def distinct_names(self) -> list[str]:
        """The names that only one column has, leaving out columns of lists or records."""
        counts = Counter(self.names)
        return [
            each.name for each in self.columns.schema if counts[each.name] == 1 and not pa.types.is_nested(each.type)
        ]

    @property
    def header(self) -> str:
        """The columns' names, for an error message."""
        return ", ".join(repr(name[:80]) for name in self.names[:30])

    def place(self, row: int | np.integer) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def value(self, column: str, row: int | np.integer) -> str:
        """A cell's value, quoted for an error message."""
        value = self.columns[column][int(row)].cast(pa.string()).as_py()
        return repr(value[:60]) if value else "(empty)"

    def where(self, keep: np.ndarray) -> "Table":
        return self if keep.all() else replace(self, columns=self.columns.filter(keep), lines=self.lines[keep])

    def head(self, count: int) -> "Table":
        return replace(self, columns=self.columns[:count], lines=self.lines[:count])

    def ends(self, count: int) -> "Table":
        """The first and the last `count` rows."""
        if len(self) <= 2 * count:
            return self
        columns = pa.concat_tables([self.columns[:count], self.columns[-count:]])
        return replace(self, columns=columns, lines=np.r_[self.lines[:count], self.lines[-count:]])

    def decimal_assumed(self) -> "Table":
        """This table with a decimal point if its mark is unclear. It is for comparing columns, and not for reading."""
        return replace(self, decimal=self.decimal or ".")

    def sample(self, column: str, count: int) -> list[str]:
        """A column's first cells as text. Empty if the column cannot be shown as text."""
        try:
            return [(cell or "").strip() for cell in self.columns[column][:count].cast(pa.string()).to_pylist()]
        except pa.ArrowException:
            return []

    def holds_numbers(self, column: str) -> bool:
        """Whether any of a column's first cells is a number. Several are tried, in case one is bad."""
        return any(map(marks_that_fit, self.sample(column, 20)))

    def count_distinct(self, columns: Sequence[str]) -> int:
        """How many different combinations of values these columns have."""
        keys = pa.table({name: self.columns[name] for name in columns}).unify_dictionaries()
        return len(keys.group_by(keys.column_names, use_threads=False).aggregate([]))

    def with_column(self, name: str, value: str) -> "Table":
        return replace(self, columns=self.columns.append_column(name, pa.repeat(value, len(self))))

    def find(self, names: Sequence[str]) -> str | None:
        """The column that matches the earliest of `names`, ignoring case, punctuation and units. None if none does."""
        for simplify in (plain, without_units):
            simple = [simplify(column) for column in self.names]
            for name in names:
                exact = [column for column in self.names if column == name]
                found = exact or [column for column, own in zip(self.names, simple, strict=True) if own == plain(name)]
                if len(found) > 1 and simplify is plain:
                    raise InputError(
                        f"{self.path} has {len(found)} columns called {name}.\nRename or remove all but one."
                    )
                if len(found) == 1:
                    return found[0]
        return None

    def require(self, names: Sequence[str], role: str, fix: str) -> str:
        if (column := self.find(names)) is None:
            raise InputError(f"{self.path} has no {role} column. Its columns are: {self.header}.\n{fix}")
        return column

    def text(self, column: str) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(self._cast(column, pa.string())).fill_null("")

    def blank(self, column: str) -> np.ndarray:
        """Marks the cells that are empty or hold a placeholder such as n/a."""
        return np.asarray(pc.is_in(pc.utf8_lower(self.text(column)), pa.array(BLANKS)))

    def numbers(self, column: str) -> Floats:
        """A column as float64, with NaN for each cell that is not a number."""
        kind = self.columns[column].type
        if not (pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)):
            return np.asarray(self._cast(column, pa.float64()).fill_null(np.nan))
        text = self.text(column)
        if self.decimal is None and (row := pc.index(pc.match_substring_regex(text, "[.,]"), True).as_py()) >= 0:
            raise InputError(
                f"{self.place(row)}: {self.value(column, row)} could have decimals or thousands, and no other number "
                "shows which.\nGive the decimal mark: data.decimal=point or data.decimal=comma."
            )
        return parse_numbers(text, self.decimal or ".")

    def flags(self, column: str) -> Floats:
        """A column of flags as 1 for true and 0 for false, with NaN for each cell that is neither."""
        index = np.asarray(pc.index_in(pc.utf8_lower(self.text(column)), pa.array(YES + NO)).fill_null(-1))
        return np.where(index < 0, np.nan, index < len(YES))

    def codes(self, column: str) -> tuple[list[str], Ints]:
        """A column's distinct texts, and each row's index into them. An accent is the same however it is encoded."""
        cells = self._cast(column, pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
        texts = [unicodedata.normalize("NFC", text) for text in cells.dictionary.to_pylist()]
        trimmed = pc.utf8_trim_whitespace(pa.array(texts, pa.large_string())).dictionary_encode()
        return trimmed.dictionary.to_pylist(), np.asarray(trimmed.indices, np.int64)[np.asarray(cells.indices)]

    def _cast(self, column: str, kind: pa.DataType) -> pa.ChunkedArray:
        try:
            return self.columns[column].cast(kind, safe=False)
        except pa.ArrowException as error:
            raise InputError(
                f"{self.path}: column {column!r} holds {self.columns[column].type}, which cannot be read as {kind}."
            ) from error
