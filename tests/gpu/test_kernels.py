"""Each kernel against its plain function: on a card if there is one, and otherwise in Triton's interpreter."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from foxhunt_lit import PPO, Features, Folds, Market, Synthetic, WalkForward
from foxhunt_lit.compute import optimiser, streams
from foxhunt_lit.compute.network import MLP
from foxhunt_lit.data.bars import History
from foxhunt_lit.datamodule.scaling import Scaler
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.models.agents.ppo import carry_back
from foxhunt_lit.models.forecasters.layers import LSTM
from foxhunt_lit.models.forecasters.tft import VariableNetworks
from tests.gpu.kernels import DEVICE, ON_A_GPU, ROUNDING, assert_near, kernels_anywhere, noise  # noqa: F401
from tests.making import TINY, fit, ragged_panel, small_data, tiny_network, tiny_ppo

pytest.importorskip("triton")
from foxhunt_lit.compute.kernels import account, launching, policy, recomputed_gradient, rollout
from foxhunt_lit.compute.kernels import optimiser as optimiser_kernels
from foxhunt_lit.compute.kernels import streams as stream_kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

WILD = Market(targets=(-40, 1, 40))
CLOSING = Market(flat_at_close=True, session="09:00-12:00", carry_long=0.5)
CONTRACTS = Market(contracts=2, multiplier=50.0, capital=1e5, tick_size=0.01)
CASES = {
    "defaults": ({"width": 32}, {}),
    "widest, with every part of an action": ({"width": 128, "actions": "all", "market": CLOSING}, {"symbols": 2}),
    "odd sizes": ({"width": 21, "activation": "tanh", "environments": 7, "batch_size": 28, "market": CONTRACTS}, {}),
    "volatility units": ({"width": 32, "units": "volatility"}, {"symbols": 2}),
    "many features, and ruin": ({"width": 64, "market": WILD}, {"extra": 101, "volatility_bps": 300}),
}
if ON_A_GPU:
    # Each shape is a program of its own, and a compiler has been seen to get one wrong and its neighbours right.
    for number, (width, extra) in enumerate(product((8, 32, 48, 64, 100, 128), (0, 30))):
        settings = {"activation": ("relu", "tanh")[number % 3 == 2], "actions": ("target", "all")[number % 5 > 2]}
        settings |= {"width": width, "environments": 64, "rollout_steps": 16, "batch_size": 512}
        CASES[f"width {width}, {extra} more features"] = (settings, {"extra": extra})
# The cases of the kernel for many members, which is here made to take two.
RECOMPUTED = {"odd sizes": CASES["odd sizes"]}
if ON_A_GPU:
    RECOMPUTED = {}
    for number, (width, features) in enumerate(product((65, 100, 128), (9, 20, 33, 59))):
        settings = {"activation": ("relu", "tanh")[number % 3 == 2], "actions": ("target", "all")[number % 5 > 2]}
        settings |= {"width": width, "environments": 75, "rollout_steps": 16, "batch_size": (600, 100)[number % 2]}
        RECOMPUTED[f"width {width}, {features} features"] = (settings, {"extra": 30, "features": features})


def prepared(case, precision):
    """Two trials that differ in every number, part of the way through training; and the plain steps."""
    settings, source = (CASES | RECOMPUTED)[case]
    source = {"bars": 1200} | source
    count, kept = source.pop("extra", 0), source.pop("features", None)
    history = Synthetic(**source).load()
    extra = {f"x{each}": np.random.default_rng(each).normal(size=1200) for each in range(count)}
    history = replace(history, symbols=tuple(replace(b, extra=b.extra | extra) for b in history.symbols))
    data = WalkForward(history, Folds(count=1))
    if kept:
        data = WalkForward(history, Folds(count=1), features=Features(drop=data.feature_names[kept:]))
    data.features, data.prices = data.features.to(DEVICE), data.prices.to(DEVICE)
    data.scaler = Scaler(data.scaler.mean.to(DEVICE), data.scaler.gain.to(DEVICE))
    numbers = {"clip": [0.05, 0.3], "value_weight": [0.2, 2.0], "entropy_bonus": [0.0, 0.5], "episode_length": 5}
    model = PPO(**TINY | numbers | settings)
    model.prepare(data, DEVICE, 2, precision)
    assert model.kernels[:3] == ("optimiser", "rollout", "update")
    weights = model.weights.detach()
    weights += 0.05 * noise(0, *weights.shape)
    return model, model.plain_steps(lambda function: function, optimiser.adam_step)


@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize("case", CASES)
def test_a_rollout_takes_the_plain_steps(case, precision):
    model, plain = prepared(case, precision)
    shape = (8, 2, sum(model.sizes), model.settings.environments)
    # Far apart, so that rounding in the logits does not change a choice.
    gumbels = noise(1, *shape).argsort(2).mul(30 if ON_A_GPU else 0.3).float().contiguous()
    states, starts = (model.state.clone(), model.state.clone()), model.starts(7, 8)
    found, wanted = (
        steps.roll_out(model.weights.detach(), state, gumbels, starts)
        for steps, state in zip((model.steps, plain), states, strict=True)
    )
    torch.testing.assert_close(*states, atol=1e-12, rtol=1e-12)
    torch.testing.assert_close(model.market._observe(*found.observation.long().unbind(-1)), wanted.observation)
    for name in ("action", "mattered", "reward", "terminated", "truncated"):
        torch.testing.assert_close(getattr(found, name).double(), getattr(wanted, name).double(), atol=1e-12, rtol=0)
    for name in ("log_prob", "value", "next_value"):
        assert_near(getattr(found, name), getattr(wanted, name), ROUNDING[precision])
    assert wanted.truncated.any()
    assert wanted.terminated.any() == ("ruin" in case)


@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize("case", CASES)
def test_the_gradient_and_figures_are_autograds(case, precision):
    assert_the_gradient_is_autograds(*prepared(case, precision), precision)


@pytest.mark.skipif(ON_A_GPU and torch.cuda.get_device_capability()[0] != 9, reason="needs compute capability 9")
@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize("case", RECOMPUTED)
def test_a_gradient_from_recomputed_layers_is_autograds(case, precision, monkeypatch):
    monkeypatch.setattr(recomputed_gradient, "is_faster", lambda *_: True)
    monkeypatch.setattr(recomputed_gradient, "fill_gradient", fill := Mock(wraps=recomputed_gradient.fill_gradient))
    model, plain = prepared(case, precision)
    gradient = assert_the_gradient_is_autograds(model, plain, precision)
    assert fill.called
    assert_near(model.steps.step_down(model.adam_state, gradient, model.scheduled()), gradient.norm(dim=1), 1e-4)
    assert model.updates.tolist() == [[1], [1]]


def test_layers_are_recomputed_only_if_they_fit_and_enough_multiprocessors_have_work(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    card, gpu = Mock(major=9, multi_processor_count=100), torch.device("cuda:0")
    shape = policy.Shape(32, 5, 100, 5, 1, actor_size=0, size=0, relu=True, bf16=True, whole_layers=True)
    recomputing = [each for each in (1, 29, 30, 50, 51, 60) if recomputed_gradient.is_faster(each, shape, gpu)]
    assert recomputing == [30, 50, 60]
    for change in ({"width": 64}, {"features": 60}, {"targets": 17}):
        assert not recomputed_gradient.is_faster(50, replace(shape, **change), gpu)
    card.major = 8
    assert not recomputed_gradient.is_faster(50, shape, gpu)


def assert_the_gradient_is_autograds(model, plain, precision):
    with torch.no_grad():
        model.collect()
    weights, experience = model.weights.detach(), model._experience
    draws = noise(2, len(experience.log_prob))
    # On a card, clear of both clips' edges, over which rounding would switch a sample's whole gradient on or off.
    shifts = draws.sign() * torch.where(draws.abs() > 0.7, 0.6, 0.15) if ON_A_GPU else 0.3 * draws
    # The gradient of the critic's last bias is its mean error. Near zero, a card's rounding would be much of that.
    targets = experience.value_target + 0.5 * ON_A_GPU
    experience = experience._replace(log_prob=experience.log_prob + shifts, value_target=targets)
    seen = model.market._observe(*experience.observation.view(2, -1, 2).long().unbind(-1)).flatten(0, 1)
    rows = model.minibatches(model.random_key(9))[1]
    gradient, figures = model.steps.gradient(model.steps.readable(weights), experience, rows, model.member_settings)
    in_full = experience._replace(observation=seen, action=experience.action.long())
    wanted, wanted_figures = plain.gradient(weights, in_full, rows, model.member_settings)

    pieces = [*model.networks.actor.pieces, *model.networks.critic.pieces]
    for member in range(2):
        for piece, other in zip(gradient[member].split(pieces), wanted[member].split(pieces), strict=True):
            assert_near(piece, other, 3 * ROUNDING[precision])
    torch.testing.assert_close(figures.mean(-1), wanted_figures, atol=ROUNDING[precision], rtol=ROUNDING[precision])
    assert 0 < wanted_figures[-1].min() < 1
    return gradient


@pytest.mark.parametrize("most_summed", [0, 2])
def test_the_step_finds_the_gradients_norm_whichever_kernel_sums_its_squares(most_summed, monkeypatch):
    monkeypatch.setattr("foxhunt_lit.compute.kernels.ppo.MOST_SUMMED", most_summed)
    model, _ = prepared("odd sizes", "32-true")
    with torch.no_grad():
        model.collect()
    rows, numbers = model.minibatches(model.random_key(9))[0], model.scheduled()
    gradient, _ = model.steps.gradient(model.weights.detach(), model._experience, rows, numbers)
    assert_near(model.steps.step_down(model.adam_state, gradient, numbers), gradient.norm(dim=1), 1e-4)
    assert model.updates.tolist() == [[1], [1]]


@pytest.mark.parametrize("case", CASES)
def test_validation_follows_the_plain_plan(case):
    model, _ = prepared(case, "32-true")
    weights, market, steps = model.weights.detach(), model.market, model.steps
    rows, _ = market.padded_rows["validation"].rows()
    found, wanted = (
        policy.plan(weights, steps._observations, rows, steps.shape),
        market.plan(partial(model.act, weights), rows),
    )
    assert found.shape == wanted.shape
    assert (found != wanted).float().mean() <= ROUNDING["32-true"]
    assert len(wanted.unique()) > 1
    torch.testing.assert_close(steps.validate(weights), market.score(found))


def test_warming_up_builds_all_of_ppos_kernels_ahead_and_changes_nothing(monkeypatch, capsys):
    model, _ = prepared("odd sizes", "32-true")
    before, built, build = deepcopy(model.state_dict()), [], launching._build
    monkeypatch.setattr(launching, "_build", lambda kernel, launch: built.append(kernel) or build(kernel, launch))
    model.warm_up()
    assert (len(set(built)), capsys.readouterr().err) == (7, "")
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.take_means()[0] == {}


def test_building_ahead_leaves_each_kernel_to_be_loaded_by_the_thread_that_launches_it(monkeypatch, capsys):
    monkeypatch.setattr("triton.runtime.driver", driver := Mock())
    kernel = MagicMock()
    with launching.dry_run():
        launching.launch(kernel, (1,), torch.ones(1, device=DEVICE))
    built = kernel.warmup.return_value
    driver.active.launcher_cls.assert_called_once_with(built.src, built.metadata)
    assert (built.mock_calls, capsys.readouterr().err) == ([], "")


def test_a_kernel_that_cannot_be_built_ahead_says_so_and_still_runs(monkeypatch, capsys):
    monkeypatch.setattr(launching, "_build", Mock(side_effect=SystemError("recursion depth mismatch")))
    advantage, carried = torch.ones(2, 1, 3, 1, device=DEVICE)
    with launching.dry_run():
        rollout.carry_back(advantage, carried)
    assert "_carry_back could not be built ahead: recursion depth mismatch" in " ".join(capsys.readouterr().err.split())
    rollout.carry_back(advantage, carried)
    assert advantage.flatten().tolist() == [3, 2, 1]


def test_random_numbers_are_the_plain_ones_to_the_bit():
    seeds = torch.tensor([0, 1, -5, 2**62], device=DEVICE)
    for labels in [(), (1,), (0, 16), (3, 2, 1)]:
        assert torch.equal(
            key := stream_kernels.derive(seeds, seeds + 2, *labels), streams.derive(seeds, seeds + 2, *labels)
        )
    assert torch.equal(stream_kernels.uniform(key, 3, 500), streams.uniform(key, 3, 500))
    assert torch.equal(stream_kernels.permutation(key, 1500), streams.permutation(key, 1500))


def test_advantages_are_carried_back_as_in_the_plain_loop():
    found, carried = noise(0, 3, 9, 40), noise(1, 3, 9, 40).clamp(0, 1)
    wanted = found.clone()
    rollout.carry_back(found, carried)
    carry_back(wanted, carried)
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(("size", "masked"), [(37, False), (5000, True)])
def test_adam_clips_decays_and_stops_each_member_as_the_plain_step_does(size, masked, monkeypatch):
    monkeypatch.setattr(optimiser_kernels, "MOST_PARTS", 3)
    numbers = torch.tensor([[1e-2, 0.1, 0.5], [1e-3, 0.0, 1e3], [1e-2, 1.0, 1.0]], device=DEVICE).T.contiguous()
    decaying, results = noise(9, size) > 0 if masked else None, []
    for step in (optimiser_kernels.adam_step, optimiser.adam_step):
        zeros = [torch.zeros(3, each, device=DEVICE) for each in (size, size, 1)]
        state, norms = optimiser.AdamState(noise(0, 3, size), *zeros, zeros[-1] == 0), []
        for update in range(4):
            gradient = noise(update + 1, 3, size)
            gradient[2, -1] = torch.inf if update == 2 else 0
            norms.append(step(state, gradient, *numbers[..., None], decaying))
        results.append((*state, torch.stack(norms)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=2e-4)
    assert state.updates[:, 0].tolist() == [4, 4, 2]


def test_a_step_can_also_shrink_inputs_and_move_an_average():
    network, pull = MLP((37, 70, 3), "relu"), torch.tensor([[0.01], [0.23]], device=DEVICE)
    first = torch.cat([network.initial(streams.derive(torch.arange(2), each), 1.0) for each in (0, 1)], 1).to(DEVICE)
    gradient, numbers = noise(1, *first.shape), [torch.full_like(pull, each) for each in (1e-3, 0.1, 0.5)]
    found, wanted = (optimiser.AdamState(first.clone(), 0 * first, 0 * first, 0 * pull, pull > 0) for _ in range(2))
    optimiser.adam_step(wanted, gradient.clone(), *numbers)
    for own in wanted.weights.split(network.size, 1):
        network.shrink_inputs(own, pull)
    settings = optimiser_kernels.StepSettings(*numbers, pull=pull, averaged=first.clone(), average_rate=pull)
    optimiser_kernels.step(found, gradient, settings, optimiser_kernels.FirstLayers(37, 70, 2, network.size))
    torch.testing.assert_close((*found, settings.averaged), (*wanted, first.lerp(wanted.weights, pull)))
    assert 0 < (wanted.weights[1, :37] == 0).sum() < 37


def assert_fusing_changes_nothing(module, run, inputs, share, recompute):
    inputs, results = [each.requires_grad_() for each in inputs], []
    for module.fused in (True, False):
        # As under model.recompute, where a backward pass may ask only once for what was saved.
        outputs = checkpoint(run, *inputs, use_reentrant=False) if recompute else run(*inputs)
        loss = sum((each * noise(index, *each.shape)).sum() for index, each in enumerate(outputs))
        results.append([*outputs, *torch.autograd.grad(loss, [*inputs, *module.parameters()])])
    for found, wanted in zip(*results, strict=True):
        assert_near(found, wanted, share)


@pytest.mark.parametrize(("batch", "width", "recompute"), [(3, 8, True), (19, 70, False)])
def test_the_lstm_is_torchs_forward_and_back(batch, width, recompute):
    torch.manual_seed(0)
    layer = LSTM(width).to(DEVICE)

    def run(inputs, *state):
        outputs, state = layer(inputs, state)
        return outputs, *state

    inputs = [noise(3, batch, 3, width), noise(4, 1, batch, width), noise(5, 1, batch, width)]
    assert_fusing_changes_nothing(layer, run, inputs, ROUNDING["32-true"], recompute)


@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize(
    ("samples", "width", "own", "recompute"), [(70, 12, slice(0, 3), True), (9, 256, slice(1, 3), False)]
)
def test_the_variable_networks_are_the_plain_ones_forward_and_back(samples, width, own, recompute, precision):
    torch.manual_seed(0)
    networks = VariableNetworks(3, width, 0.0).to(DEVICE)
    for index, each in enumerate(networks.parameters()):
        each.data += 0.1 * noise(index, *each.shape)

    @torch.autocast(DEVICE.type, torch.bfloat16, precision == "bf16-mixed")
    def run(values, weights):
        return [networks(values, weights, own)]

    inputs = [noise(1, samples, 3), noise(2, samples, 3)]
    assert_fusing_changes_nothing(networks, run, inputs, ROUNDING[precision], recompute)


@pytest.mark.parametrize(
    "make",
    [
        lambda **more: tiny_ppo(lr=[1e-4, 1e30], actions="all", steps_per_epoch=128, **more),
        lambda **more: tiny_network("tft", batch_size=8, steps_per_epoch=16, window=2, horizons=[1], **more),
    ],
    ids=["ppo", "tft"],
)
def test_a_fit_with_kernels_follows_one_without(make):
    data = WalkForward(Synthetic(bars=600).load(), Folds(count=1, validation=30, test=30))
    fused, plain = (fit(make(kernels=each), data, accelerator=DEVICE.type) for each in (True, False))
    assert (len(fused.kernels), plain.kernels, plain.held_back_by) == (3, (), "model.kernels=false")
    assert fused.history[-1].healthy.tolist() == plain.history[-1].healthy.tolist()
    for name in ("train/loss", "train/gradient_norm"):
        assert_near(fused.history[-1].means[name][0], plain.history[-1].means[name][0], 10 * ROUNDING["32-true"])


@pytest.mark.parametrize(
    ("settings", "need"), [({"depth": 3}, "depth=2"), ({"width": 129}, "width"), ({"reward": "risk"}, "reward=net")]
)
def test_settings_beyond_the_kernels_take_the_general_steps_and_say_why(settings, need):
    model = fit(tiny_ppo(steps_per_epoch=128, **settings), small_data(folds=1), 1, accelerator=DEVICE.type)
    assert model.kernels == ("optimiser",)
    assert need in model.held_back_by


@pytest.mark.parametrize(
    ("symbols", "staggered", "market"),
    [
        (2, False, WILD),
        (5, True, Market(delisting_return=-0.3, carry_short=0.5)),
        (7, False, CONTRACTS),
        *[(count, False, Market(delisting_return=-0.3)) for count in (80, 700, 3000) if ON_A_GPU],
    ],
)
def test_the_account_kernel_settles_as_the_host_does(symbols, staggered, market):
    random = np.random.default_rng(symbols)
    history = History(tuple(ragged_panel(random, symbols, 200, staggered)))
    data = WalkForward(history, Folds(count=1, test=10, validation=60, gap=0))
    data.features, data.prices = data.features.to(DEVICE), data.prices.to(DEVICE)
    world = MarketEnvironment(data, market, [Member(0, 0, seed) for seed in range(3)], "all")
    shape = (3, symbols, world.padded_rows["validation"].length, len(market.holdings), 3)
    plan = torch.tensor(random.integers(0, [len(market.targets), 3, 3], shape), device=DEVICE)
    expected = world.score(plan)
    assert world.fits_the_settle_kernel
    assert (market is WILD) == bool((expected["total_return"] == -1).any())
    world.settle_kernel = account.settle
    torch.testing.assert_close(world.score(plan), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.skipif(not ON_A_GPU, reason="needs a GPU")
def test_a_panel_is_validated_alike_with_the_account_kernel_and_on_the_host():
    data = WalkForward(History(tuple(ragged_panel(np.random.default_rng(0), 12, 600))), Folds(count=2))
    fast, plain = (fit(tiny_ppo(lr=1e-12, depth=1, kernels=each), data, accelerator="cuda") for each in (True, False))
    assert ("account" in fast.kernels, plain.kernels) == (True, ())
    torch.testing.assert_close(fast.history[-1].means["val/sharpe"], plain.history[-1].means["val/sharpe"])
