"""Tables with a set of columns for each symbol, as yfinance saves them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from foxhunt_lit.data.readers.names import KNOWN, plain
from foxhunt_lit.data.readers.table import Table

PAIR = re.compile(r"\('(.*)', '(.*)'\)")


def stacked(table: Table, fields: Sequence[str], symbols: Sequence[str]) -> Table:
    """One symbol under another. A column with no symbol is shared, and a symbol's row of blanks is no bar."""
    numbered = replace(table, columns=table.columns.rename_columns([str(index) for index in range(len(table.names))]))
    parts = []
    for symbol in dict.fromkeys(filter(None, symbols)):
        own = [index for index, each in enumerate(symbols) if each in ("", symbol)]
        traded = ~np.all([numbered.blank(str(index)) for index in own if symbols[index]], axis=0)
        columns = numbered.columns.select(own).rename_columns([fields[index] for index in own])
        parts.append(replace(table, columns=columns).with_column("symbol", symbol).where(traded))
    columns = pa.concat_tables([part.columns for part in parts], promote_options="permissive")
    return replace(table, columns=columns, lines=np.concatenate([part.lines for part in parts]))


def stacked_if_paired(table: Table) -> Table:
    """pandas saves two levels of names as ('Close', 'SPY')."""
    pairs = [match.groups() if (match := PAIR.fullmatch(name)) else (name, "") for name in table.names]
    if not any(second for _, second in pairs):
        return table
    pairs = [
        pair[::-1] if plain(pair[1]) in KNOWN and sum(plain(each[1]) in KNOWN for each in pairs) > 3 else pair
        for pair in pairs
    ]
    return stacked(table, *zip(*pairs, strict=True))
