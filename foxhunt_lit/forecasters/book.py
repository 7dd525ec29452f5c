"""Order-book levels among the user's columns, as scale-free features."""

import re

import numpy as np
import torch

from foxhunt_lit.data import rolling
from foxhunt_lit.data.bars import Bars, Floats
from foxhunt_lit.data.datamodule import WalkForward
from foxhunt_lit.data.features import ratio
from foxhunt_lit.errors import InputError

LEVEL = re.compile(r"(bid|ask)_(price|px|size|sz)_(\d+)", re.IGNORECASE)
PARTS = (("bid", "p"), ("ask", "p"), ("bid", "s"), ("ask", "s"))
SPAN = 200


def book_levels(bars: Bars) -> list[list[str]]:
    """From the best level down, the columns of the bid and ask prices and the bid and ask sizes."""
    found: dict[int, dict[tuple[str, str], str]] = {}
    for name in bars.extra:
        if match := LEVEL.fullmatch(name):
            found.setdefault(int(match[3]), {})[match[1].lower(), match[2][0].lower()] = name
    for number, level in found.items():
        if len(level) < len(PARTS):
            raise InputError(
                f"level {number} of the order book has only {', '.join(level.values())}.\n"
                "List a price and a size for both the bid and the ask in data.extra_features."
            )
    return [[found[number][part] for part in PARTS] for number in sorted(found)]


def with_book_features(data: WalkForward) -> WalkForward:
    """The book and the user's other columns in place of the bar features, if there is a book."""
    symbols = data.history.symbols
    if not (levels := book_levels(symbols[0])):
        return data
    features = [_features(bars, levels) for bars in symbols]
    table = np.concatenate([np.column_stack(list(each.values())) for each in features], dtype=np.float32)
    return data.with_features(list(features[0]), torch.as_tensor(table, device=data.features.device))


def _features(bars: Bars, levels: list[list[str]]) -> dict[str, Floats]:
    bid, ask = (bars.extra[name] for name in levels[0][:2])
    middle, spread = (bid + ask) / 2, rolling.mean(np.abs(ask - bid), SPAN)
    depth = rolling.mean(np.mean([bars.extra[name] for level in levels for name in level[2:]], axis=0), SPAN)
    features = {"book/move": ratio(middle - rolling.lag(middle, 1, middle[0]), spread)}
    for number, level in enumerate(levels, 1):
        bid, ask, bid_size, ask_size = (bars.extra[name] for name in level)
        features |= {
            f"book/bid_distance_{number}": ratio(middle - bid, spread),
            f"book/ask_distance_{number}": ratio(ask - middle, spread),
            f"book/bid_size_{number}": np.arcsinh(ratio(bid_size, depth)),
            f"book/ask_size_{number}": np.arcsinh(ratio(ask_size, depth)),
        }
    in_book = {name for level in levels for name in level}
    return features | {f"extra/{name}": values for name, values in bars.extra.items() if name not in in_book}
