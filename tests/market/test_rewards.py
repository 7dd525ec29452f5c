import numpy as np
import pytest
import torch

from foxhunt_lit import Folds, Synthetic, WalkForward
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.market.rewards import Shaped, TargetReturn, differential_sharpe
from tests.making import FREE, ONE_BP, fit, model_of, net_return, small_data

FLAT, LONG = 2, 4


@pytest.fixture(scope="module")
def market():
    return MarketEnvironment(small_data(), FREE, [Member(0, 0, 0)])


def shaped(market, kind):
    return Shaped(market, kind, torch.tensor([[0.5]]), torch.tensor([[20.0]]))


def rewards_of(environment, targets):
    state, rewards = environment.reset(torch.tensor([[[0.01, 0.5]]])), []
    for target in targets:
        state, reward, *_ = environment.step(state, torch.tensor([[[target]]]))
        rewards.append(float(reward * environment.reward_scale))
    return np.array(rewards)


def test_the_differential_sharpe_ratio_has_its_known_value():
    assert differential_sharpe(*torch.tensor([0.02, 0.01, 0.0005], dtype=torch.float64)) == pytest.approx(0.6875)


def test_the_sharpe_reward_is_finite_from_the_first_step_and_after_a_long_flat_spell(market):
    targets = [LONG, *[FLAT] * 400, LONG, LONG]
    rewards = rewards_of(shaped(market, "sharpe"), targets)
    assert rewards[0] == pytest.approx(rewards_of(market, targets)[0])
    assert np.abs(rewards).max() < 20


def test_the_drawdown_reward_adds_up_to_the_return_less_the_deepest_drawdown(market):
    equity = np.r_[0, rewards_of(market, [LONG] * 100).cumsum()]
    deepest = (np.maximum.accumulate(equity) - equity).max()
    assert rewards_of(shaped(market, "drawdown"), [LONG] * 100).sum() == pytest.approx(equity[-1] - 0.5 * deepest)


def test_the_risk_reward_charges_the_square_of_each_return(market):
    net = rewards_of(market, [LONG] * 20)
    np.testing.assert_allclose(rewards_of(shaped(market, "risk"), [LONG] * 20), net - 0.5 * net**2)


def test_a_relabelled_goal_is_reached_by_the_step_that_it_came_from(market):
    environment, long = TargetReturn(market, 2.0, 256), torch.full((1, 50, 1), LONG)
    state = environment.reset(torch.linspace(0.01, 0.99, 50)[None, :, None].expand(1, 50, 2))
    real = environment.step(state, long)
    imagined = environment.step(environment.aiming_for(state, real.state), long)
    assert not real.terminated.any()
    assert imagined.terminated.all()
    torch.testing.assert_close(imagined.reward, real.reward.clamp(min=0))
    assert (environment.observe(state)[..., -1] == 2).all()


@pytest.mark.parametrize("name", ["ppo", "dqn", "iql"])
def test_a_heavy_risk_penalty_makes_every_agent_hold_less(name):
    data = WalkForward(Synthetic(bars=6000, strength=0.4).load(), Folds(count=1))
    options = {"market": ONE_BP, "steps_per_epoch": 16384, "reward_penalty": 0.5}
    # Validation picks by net return, so only the last weights show what the reward taught.
    bold, wary = (
        fit(model_of(name, reward=kind, **options), data, 5, check_val_every_n_epoch=5) for kind in ("net", "risk")
    )
    sizes = [np.abs(model.decisions()[0][0].target).mean() for model in (bold, wary)]
    assert sizes[1] < 0.7 * sizes[0]
    assert net_return(wary) > 0
