from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from benchmarks.execution import share_of_orders, with_gaps
from benchmarks.informed import informed_return
from foxhunt_lit import DQN, Folds, Market, Synthetic, WalkForward
from foxhunt_lit.compute import streams
from foxhunt_lit.compute.network import MLP
from foxhunt_lit.market.actions import LIMIT, MARKET
from foxhunt_lit.models.agents.exploring import best_action, count_bonus, outputs_of
from foxhunt_lit.models.agents.qnetwork import QNetwork, project
from tests.agents.bitflip import BitFlip
from tests.agents.cartpole import TIME_LIMIT, CartPole, mean_steps_in_gymnasium
from tests.making import ONE_BP, TINY, fit, net_return, small_data

PLAIN = {"regimes": False, "sparsity": 0.0, "weight_decay": 0.0}
SWITCHES = [
    {"head": "flat"},
    {"head": "target"},
    {"double": False},
    {"dueling": False},
    {"n_step": 1},
    {"atoms": 1},
    {"noisy": True, "epsilon": 0.0, "final_epsilon": 0.0},
    {"target_rate": 1.0},
    {"priority": 0.0},
    {"count_bonus": 0.0},
    {"regimes": False},
    {"regime_heads": True},
    {"hindsight": 0.5},
    {"reward": "sharpe"},
]


def tiny_dqn(**changes):
    return DQN(**TINY | {"replay_size": 1024, "update_every": 32} | changes)


def one_fold(history):
    return WalkForward(history, Folds(count=1))


def test_projected_mass_sums_to_one_and_keeps_the_mean_even_on_an_atom():
    support = torch.linspace(-2, 2, 5).view(1, 5, 1)
    chances = torch.tensor([0.1, 0.2, 0.4, 0.2, 0.1]).view(1, 5, 1).expand(1, 5, 4)
    projected = project(
        chances, torch.tensor([0.0, 1.0, 0.25, 99.0]) + torch.tensor([1.0, 0.0, 0.5, 1.0]) * support, support
    )[0].T
    torch.testing.assert_close(projected.sum(1), torch.ones(4))
    torch.testing.assert_close(projected[0], chances[0, :, 0])
    torch.testing.assert_close(projected[1], torch.tensor([0.0, 0, 0, 1, 0]))
    torch.testing.assert_close(projected @ support.flatten(), torch.tensor([0, 1, 0.25, 2]))


@pytest.mark.parametrize(("head", "outputs"), [("branching", 11), ("flat", 45), ("target", 5)])
def test_each_head_has_its_number_of_outputs(head, outputs):
    model = fit(tiny_dqn(head=head), small_data(), epochs=1)
    assert model.learner.network.logits(model.weights, model.environment.observe(model.state)).shape[1] == outputs


def test_a_flat_heads_outputs_and_the_actions_parts_match_both_ways():
    actions = best_action(torch.eye(45)[None], (5, 3, 3), flat=True)
    assert actions[0, 14].tolist() == [1, 1, 2]
    assert outputs_of(actions, (5, 3, 3), flat=True)[0, 0].tolist() == list(range(45))
    assert outputs_of(actions, (5, 3, 3), flat=False)[0, :, 14].tolist() == [1, 6, 10]


@pytest.mark.parametrize("flat", [False, True])
def test_the_count_bonus_leads_each_branch_to_what_it_has_tried_least(flat):
    bonus = count_bonus(torch.tensor([[9.0, 9, 9, 1, 9, 0, 5, 5, 7, 2, 7]]), (5, 3, 3))
    assert best_action(torch.zeros(1, 45 if flat else 11, 1), (5, 3, 3), flat, bonus).tolist() == [[[3, 0, 1]]]


def test_dueling_centres_every_branch_on_one_value():
    network = QNetwork(MLP((4, 8), "relu"), (5, 3, 3), 7, dueling=True, noisy=False, regime_column=None)
    weights, seen = network.initial(streams.derive(torch.arange(2))), torch.linspace(-1, 1, 48).view(2, 6, 4)
    first, *others = network.logits(weights, seen).split([5, 3, 3], 1)
    for other in others:
        torch.testing.assert_close(other.mean(1), first.mean(1))
    torch.testing.assert_close(network.logits(weights, seen, first_branch=True), first)


def test_order_and_urgency_are_neither_trained_nor_counted_without_a_trade():
    model = fit(tiny_dqn(dueling=False), small_data(), epochs=1)
    held, learner = model.replay.held, model.learner
    filled = model.replay.priorities > 0
    trades = held.action[..., 0] != held.state[..., 2]
    assert 0 < trades[filled].float().mean() < 1
    assert torch.equal(model.counts[:, 5:8].sum(1).long(), (trades & filled).sum(1))

    def head_gradient(rows):
        weights, normal = model.weights.detach().requires_grad_(), torch.zeros(2, 3, 1)
        uniform = streams.uniform(model.random_key(0), 3, 64).float()
        arguments = (held, rows.float(), model.averaged, model.averaged, model.member_settings, uniform, normal)
        td_batch = learner.prepare(model.environment, *arguments)
        (gradient,) = torch.autograd.grad(
            learner.loss(weights, model.member_settings["atoms"], normal, td_batch)[0], weights
        )
        matrix = gradient[:, learner.network.trunk.size :][:, : learner.network.head.pieces[0]]
        return matrix.view(2, 11, -1).abs().sum((0, 2))

    assert (head_gradient(filled & ~trades) > 0).tolist() == [True] * 5 + [False] * 6
    assert head_gradient(filled & trades).all()


@pytest.fixture(scope="module")
def planted():
    source = Synthetic(bars=6000, strength=0.6, memory=3, seed=51)
    data = one_fold(source.load())
    return data, informed_return(source, ONE_BP, 2400), fit(DQN(market=ONE_BP, steps_per_epoch=8192), data, epochs=4)


@pytest.mark.parametrize("switch", SWITCHES, ids=str)
def test_each_switch_changes_training_and_still_learns(planted, switch):
    data, informed, default = planted
    model = fit(DQN(market=ONE_BP, steps_per_epoch=8192, **switch), data, epochs=4)
    assert model.history[-1].means["train/loss"] != default.history[-1].means["train/loss"]
    assert net_return(model) > 0.5 * informed


def test_a_member_does_not_depend_on_its_neighbours():
    options = {"noisy": True, "hindsight": 0.3}
    first, second = (
        fit(tiny_dqn(lr=[0.01, other], gamma=[0.8, other], **options), small_data()) for other in (0.1, 0.5)
    )
    assert torch.equal(first.weights[:2], second.weights[:2])
    assert not torch.equal(first.weights[2:], second.weights[2:])


def test_the_guard_stops_a_diverging_member_alone():
    assert fit(tiny_dqn(lr=[1e-3, 1e30]), small_data()).healthy[:, 0].tolist() == [True, True, False, False]


def test_the_monitor_warns_of_a_support_that_is_too_narrow():
    wide, narrow = (fit(tiny_dqn(support=support), small_data(), epochs=8) for support in (8.0, 0.1))
    assert {"q/mean", "q/spread", "q/divergence", "actions/urgency/patient"} <= wide.history[-1].means.keys()
    assert not wide.diagnostics().warnings
    assert "model.support" in narrow.diagnostics().warnings[0]


def test_it_learns_limit_orders_where_taking_is_dear():
    dear = Market(fee_bps=8, maker_fee_bps=0, half_spread_bps=4, slippage_bps=0, tick_size=0)
    data = one_fold(Synthetic(bars=15_000, strength=0.3, memory=20).load())
    model = fit(DQN(market=dear, regimes=False), data, epochs=8)
    assert share_of_orders(model.market.fill_model.on_host, model.decisions()[0])[LIMIT] > 0.8


def test_it_learns_market_orders_where_the_edge_is_gone_within_the_bar():
    history = Synthetic(bars=15_000, strength=0.8, memory=1).load()
    data = one_fold(replace(history, symbols=(with_gaps(history.symbols[0]),)))
    model = fit(DQN(market=ONE_BP, regimes=False), data, epochs=8)
    assert share_of_orders(model.market.fill_model.on_host, model.decisions()[0])[MARKET] > 0.8


@pytest.mark.parametrize("regime_heads", [False, True])
def test_it_learns_both_signs_of_an_edge_that_depends_on_the_regime(regime_heads):
    source = Synthetic(edge="regime", bars=20_000, strength=0.3)
    (bars, drift), data = source.plant(), one_fold(source.load())
    (decisions,) = fit(DQN(market=ONE_BP, regime_heads=regime_heads), data, epochs=8).decisions()[0]
    signal, follows = bars.extra["signal"][decisions.row - 1], (drift * bars.extra["signal"] > 0)[decisions.row - 1]
    assert np.corrcoef(decisions.target[follows], signal[follows])[0, 1] > 0.4
    assert np.corrcoef(decisions.target[~follows], signal[~follows])[0, 1] < -0.4


def stop_at(perfect):
    """No later epoch can beat a perfect score, so the best weights are those that the whole fit would keep."""

    def judge(trainer, model):
        trainer.should_stop = bool(model.best_score >= perfect)

    return LambdaCallback(on_train_epoch_end=judge)


def test_it_solves_gymnasiums_cartpole_in_100_000_steps():
    sizes = {"environments": 32, "rollout_steps": 16, "update_every": 16, "batch_size": 128, "steps_per_epoch": 5120}
    long_sighted = {"gamma": 0.99, "n_step": 5, "support": 0.75, "atoms": 51, "final_epsilon": 0.02, "lr": 0.002}
    model = DQN(environment=CartPole, width=64, **PLAIN, **sizes, **long_sighted)
    fit(model, epochs=20, callbacks=stop_at(TIME_LIMIT))
    assert mean_steps_in_gymnasium(model) > 475


@pytest.mark.slow
def test_hindsight_solves_bit_flipping_where_the_same_dqn_without_it_does_not():
    sizes = {"width": 256, "depth": 1, "environments": 128, "rollout_steps": 12, "update_every": 32, "batch_size": 128}
    options = {
        "atoms": 1,
        "n_step": 1,
        "gamma": 0.9,
        "epsilon": 0.3,
        "lr": 0.003,
        "target_rate": 0.05,
        **PLAIN,
        **sizes,
    }
    with_it, without = (fit(DQN(environment=BitFlip, hindsight=share, **options), epochs=6) for share in (0.8, 0.0))
    assert with_it.best_score > 0.95
    assert without.best_score < 0.2
