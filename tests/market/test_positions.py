"""The ledger's two recursions, against plain loops."""

import numpy as np
import pytest

from foxhunt_lit import Market
from foxhunt_lit.data.bars import History
from foxhunt_lit.market import positions
from foxhunt_lit.market.accounting import settle
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.ledger import run_account, run_accounts
from foxhunt_lit.market.positions import ENOUGH_FOR_ARRAYS, Steps, exposures_before, holdings_after
from tests.making import bars_closing


@pytest.mark.parametrize("length", [1, 2, 3, 64, 301])
def test_a_holding_moves_only_where_an_order_on_that_side_fills(length):
    random = np.random.default_rng(length)
    targets = random.choice([-1, -0.3, 0, 0.5, 2, np.nan], length)
    sells, buys = random.random((2, length)) < 0.5
    expected = [0.0]
    for target, sold, bought in zip(targets, sells, buys, strict=True):
        moves = (target > expected[-1] and bought) or (target < expected[-1] and sold)
        expected.append(target if moves else expected[-1])
    assert holdings_after(targets, sells, buys).tolist() == expected[1:]


@pytest.mark.parametrize("compounds", [True, False])
def test_exposures_are_those_of_settling_each_account_bar_by_bar(compounds, monkeypatch):
    monkeypatch.setattr(positions, "BARS_AT_ONCE", 16)
    random, accounts = np.random.default_rng(0), []
    for length in random.permutation([50] * ENOUGH_FOR_ARRAYS + [1, 16, 17, 17]):
        holding, move = random.choice([-1.0, 0.5, 1.0], length), random.normal(0, 0.02, length)
        accounts.append(Steps(holding, np.sign(np.diff(holding, prepend=0)), move / 3, 1 + move, move + 0.01, move))
    for steps, found in zip(accounts, exposures_before(accounts, compounds), strict=True):
        expected = [0.0]
        for holding, side, gain, growth, short, long in zip(*steps, strict=True):
            earns = long if expected[-1] > 0 else short
            expected.append(settle(expected[-1], holding, side, gain, growth, earns, compounds)[2])
        assert found.tolist() == expected[:-1]


def test_an_account_is_the_same_among_many_as_alone_even_if_some_are_ruined():
    random, rows = np.random.default_rng(0), np.arange(1, 80)
    tape = Tape(History((bars_closing(100 * np.exp(random.normal(0, 0.05, 80).cumsum())),)), Market())
    made = [
        Decisions(seed, 0, rows, 0 * rows, random.integers(-seed, seed + 1, 79) / 1.0, *random.integers(0, 3, (2, 79)))
        for seed in range(1, ENOUGH_FOR_ARRAYS + 1)
    ]
    together = run_accounts(tape, made)
    assert {account.net.min() == -1 for account in together} == {True, False}
    for account, decisions in zip(together, made, strict=True):
        alone = run_account(tape, decisions)
        for name in ("fill_price", "holding", "exposure", "traded", "cost", "net"):
            np.testing.assert_array_equal(getattr(account, name), getattr(alone, name))
