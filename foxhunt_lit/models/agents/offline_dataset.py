"""A fixed log of decisions, as states and actions of the market's environment."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Floats, Ints, iso
from foxhunt_lit.datamodule.batches import pick_within
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.account import Account, run_accounts
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, Actions, Decisions
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.market.settings import Market
from foxhunt_lit.market.volatility_units import Units


@dataclass(frozen=True)
class OfflineDataset:
    """The log's accounts end to end. A *place* is an index into them."""

    states: Floats
    """The row, and the holding's index and the exposure before it: [place, 3]."""
    choices: Ints
    """[place, part]."""
    padded_rows: Ints
    """The first place and the one after the last, of each run of an account in a fold's training: [fold, run, 2]."""

    @staticmethod
    def of(
        log: Sequence[Decisions], data: WalkForward, market: Market, name: str, units: Units = "equity"
    ) -> "OfflineDataset":
        fill_model, holdings = FillModel(data.history, market), np.array(market.holdings)
        states, choices, padded_rows, first = [], [], [], 0
        training, symbol_of_run = data.in_universe("train"), data.symbol_of_run
        for decisions, account in _each_alone(fill_model, log):
            held, target = np.r_[0, account.holding[:-1]], account.choices.size
            exposure = np.r_[0, account.exposure[:-1]] if fill_model.compounds and units == "equity" else held
            target = np.where(np.isnan(target), held, target)
            if not (known := np.isin(target, holdings)).all():
                time = account.panel.period_time[~known][0]
                raise InputError(
                    f"{name}: the target {target[~known][0]:g}, for the bar at {iso(time)}, is not "
                    f"one of market.targets.\nRound the log to {list(market.targets)}, or change market.targets."
                )
            # Only an account's first steps can be flat where flat is no target, and ruin is its end.
            usable = (np.isin(target, market.targets) | fill_model.outside[decisions.row]) & (
                np.r_[0, np.minimum.accumulate(account.returns)[:-1]] > -1
            )
            span = usable.argmax() + np.array([0, usable.sum()])
            if not usable[slice(*span)].all():
                raise InputError(f"{name} goes flat, and 0 is not one of market.targets.\nAdd it there.")
            trades = target != held
            style = (
                np.where(trades, account.choices.order, MARKET),
                np.where(trades, account.choices.urgency, AGGRESSIVE),
            )
            states.append(np.column_stack([decisions.row, _index(held, holdings), exposure]))
            choices.append(np.column_stack([_index(target, holdings), *style]))
            padded_rows.append(
                first + np.searchsorted(decisions.row, training[:, symbol_of_run == decisions.symbol]).clip(*span)
            )
            first += len(target)
        dataset = OfflineDataset(np.concatenate(states), np.concatenate(choices), np.concatenate(padded_rows, 1))
        if not any(dataset.counts):
            raise InputError(
                f"{name} has no decision in any training period, the last of which ends at "
                f"{data.describe(len(data.folds) - 1)['train']['last_ts']}.\n"
                "Bring an earlier log, or shorten folds.test."
            )
        return dataset

    @property
    def counts(self) -> list[int]:
        """How many steps each fold has."""
        return np.diff(self.padded_rows).sum(axis=(1, 2)).tolist()

    @property
    def actions(self) -> Actions:
        """`all` only if some order in training is not an aggressive market order."""
        styles = (self.choices[start:stop, 1:] for start, stop in self.padded_rows.reshape(-1, 2))
        return "all" if any((style != (MARKET, AGGRESSIVE)).any() for style in styles) else "target"

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.states[:, 0].tobytes() + self.choices.tobytes()).hexdigest()[:16]


def _each_alone(fill_model: FillModel, log: Sequence[Decisions]) -> Iterator[tuple[Decisions, Account]]:
    """An agent learns on one symbol at a time, so each seed's decisions for each get an account of their own."""
    for _, group in groupby(log, lambda each: (each.row[0], each.row[-1])):
        alike = list(group)
        yield from zip(
            alike, run_accounts(fill_model, (replace(each, seed=n) for n, each in enumerate(alike))), strict=True
        )


def _index(values: Floats, among: Floats) -> Ints:
    order = among.argsort()
    return order[np.searchsorted(among[order], values)]


class LogReader:
    """Episodes from a logbook, on the device. Each member's lie within its own fold's training period."""

    def __init__(
        self, dataset: OfflineDataset, members: Sequence[Member], episode_length: int, device: torch.device
    ) -> None:
        folds, counts = np.array([member.fold for member in members]), np.array(dataset.counts)
        self.has_log = torch.as_tensor(counts[folds, None] > 0, device=device)
        # A member with no log has to keep step with the others. It reads theirs, and never trades.
        folds = np.where(counts[folds] > 0, folds, counts.argmax())
        start, self._stop = torch.as_tensor(dataset.padded_rows[folds], device=device).unbind(-1)
        self._through, self._episode_length = (self._stop - start).cumsum(-1), episode_length
        self._states = torch.as_tensor(dataset.states, device=device)
        self._choices = torch.as_tensor(dataset.choices[:, : 3 if dataset.actions == "all" else 1], device=device)

    def start(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """From uniform numbers, [member, n], to places, and the states that the log had there."""
        place, stop = pick_within(self._through, self._stop, noise)
        row, held, exposure = self._states[place].unbind(-1)
        return place, torch.stack([row, row + (stop - place).clamp(max=self._episode_length), held, exposure], -1)

    def action(self, place: Tensor) -> Tensor:
        return self._choices[place]
