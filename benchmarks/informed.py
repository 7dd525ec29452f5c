"""The yardstick for learning: a trader who knows the planted drift."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foxhunt_lit.data.bars import Floats
from foxhunt_lit.data.synthetic import Synthetic
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, Decisions
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.ledger import run_account

BANDS = np.linspace(0, 1.5, 16)


def informed_return(source: Synthetic, tape: Tape, like: Decisions) -> float:
    """Summed net return over the bars of `like`, from holding +1 or -1 by the drift's sign.

    It turns round only when the drift passes a band, and gets the band that did best on these very bars.
    """
    _, drift = source.plant(like.symbol)
    known: Floats = drift[like.row - tape.history.offsets[like.symbol] - 1]
    every = np.ones_like(like.row)
    plain = replace(like, order=MARKET * every, urgency=AGGRESSIVE * every)
    targets = (np.where(np.abs(known) > band * known.std(), np.sign(known), np.nan) for band in BANDS)
    return max(float(run_account(tape, replace(plain, target=target)).net.sum()) for target in targets)


def share_taken(source: Synthetic, tape: Tape, decisions: Sequence[Decisions]) -> float:
    """Summed net return, averaged over seeds, as a share of the informed trader's. For one symbol."""
    earned = np.mean([run_account(tape, each).net.sum() for each in decisions])
    return float(earned / informed_return(source, tape, decisions[0]))
