"""Quick versions of `make learn`: one fold, one seed, and a stronger edge on fewer epochs."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.informed import informed_return
from foxhunt_lit import PPO, Folds, Synthetic, WalkForward
from foxhunt_lit.data.bars import History
from foxhunt_lit.market.account import run_account
from tests.agents.cartpole import CartPole, mean_steps_in_gymnasium
from tests.making import FREE, ONE_BP, fit


def out_of_sample(history, market=ONE_BP, **options):
    model = fit(PPO(market=market, **options), WalkForward(history, Folds(count=1)), epochs=8)
    return run_account(model.environment.fill_model.on_host, model.decisions()[0][0]).net


@pytest.mark.parametrize(
    ("edge", "least"),
    [("column", 0.85), ("returns", 0.85), ("time_of_day", 0.85), ("nonlinear", 0.6), ("interaction", 0.6)],
)
def test_ppo_takes_most_of_a_planted_edge(edge, least):
    source = Synthetic(edge=edge, strength=0.25, bars=30_000)
    net = out_of_sample(source.load())
    assert net.sum() / informed_return(source, ONE_BP, len(net)) >= least


def test_ppo_with_all_three_action_parts_learns_too():
    source = Synthetic(strength=0.25, bars=30_000)
    net = out_of_sample(source.load(), actions="all")
    assert net.sum() / informed_return(source, ONE_BP, len(net)) >= 0.75


def test_ppo_earns_nothing_on_noise():
    net = out_of_sample(Synthetic(edge="none", bars=30_000).load(), evidence=None)
    assert net.sum() <= 2 * net.std() * len(net) ** 0.5


def test_ppo_trades_nearly_perfectly_when_handed_the_next_return():
    (bars,) = Synthetic(edge="none", bars=5000).load().symbols
    returns = bars.close[1:] / bars.close[:-1] - 1
    net = out_of_sample(History((replace(bars, extra={"next": np.r_[returns, 0]}),)), FREE)
    assert net.sum() / np.abs(returns[-len(net) :]).sum() > 0.97


def test_ppo_solves_gymnasiums_cartpole_in_100_000_steps():
    long_sighted = {"gamma": 0.98, "gae_lambda": 0.8, "entropy_bonus": 0.0, "sparsity": 0.0, "weight_decay": 0.0}
    sizes = {"environments": 32, "rollout_steps": 32, "batch_size": 256, "passes": 10, "steps_per_epoch": 10_240}
    model = fit(PPO(environment=CartPole, width=64, **long_sighted, **sizes), epochs=10)

    assert mean_steps_in_gymnasium(model) > 475
    assert max(float(readings.means["train/explained_variance"]) for readings in model.history) > 0.58
