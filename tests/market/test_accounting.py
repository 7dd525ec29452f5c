import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foxhunt_lit.market.accounting import net_returns, settle
from foxhunt_lit.market.scan import follow_table
from tests.making import account_of, bars_closing

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


@seeded
@given(st.integers(0, 10**6), st.integers(1, 300), st.sampled_from([0.001, 0.05, 0.3]))
def test_the_scan_gives_what_settling_bar_by_bar_does(seed, length, volatility):
    random = np.random.default_rng(seed)
    target = random.choice([-1, -0.5, 0, 0.5, 1], length)[
        np.maximum.accumulate(np.arange(length) * (random.random(length) < 0.2))
    ]
    side, growth = np.sign(np.diff(target, prepend=0)), np.exp(volatility * random.normal(size=length))
    gain, exposure, expected = side * (growth - 1) - 0.001, 0.0, np.zeros(length)
    for t in range(length):
        _, expected[t], exposure = settle(exposure, target[t], side[t], gain[t], growth[t], growth[t] - 1)
        if expected[t] == -1:
            break
    lanes = (torch.tensor(values)[None] for values in (target, side, gain, growth, growth - 1))
    np.testing.assert_allclose(net_returns(*lanes)[0], expected, atol=1e-9)


@seeded
@given(st.integers(0, 10**6), st.integers(1, 100))
def test_following_a_table_visits_the_states_that_a_loop_does(seed, length):
    after, states = np.random.default_rng(seed).integers(0, 4, (length, 4)), [2]
    for row in after[:-1]:
        states.append(row[states[-1]])
    assert follow_table(torch.tensor(after)[None], torch.tensor([[2]]))[0].tolist() == states


def test_holding_keeps_its_units():
    account = account_of(bars_closing([100, 150, 60, 120]), [0.5] * 3)
    assert np.prod(1 + account.net) == pytest.approx(0.5 + 0.5 * 1.2)


def test_an_order_never_trades_against_its_own_side():
    account = account_of(bars_closing([100, 200, 200]), [-0.5, -0.75])
    assert account.exposure.tolist() == [-2, -2]
    assert account.traded[1] == 0


def test_a_ruined_account_stays_at_zero():
    account = account_of(bars_closing([100, 250, 100, 300]), [-1, 1, 1])
    assert account.net.tolist() == [-1, 0, 0]
    assert account.exposure.tolist() == account.holding.tolist() == [0, 0, 0]
