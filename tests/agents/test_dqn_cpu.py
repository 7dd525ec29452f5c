"""DQN's compiled updates on a CPU against its plain steps, which use autograd."""

import subprocess
import sys
from dataclasses import fields

import numba
import numpy as np
import pytest
import torch

from foxhunt_lit import DQN
from foxhunt_lit.compute import streams
from foxhunt_lit.models.agents import replay
from foxhunt_lit.models.agents.dqn_cpu import batches, compiling, distributions, products
from foxhunt_lit.models.agents.dqn_cpu.updates import ThreadedUpdates
from foxhunt_lit.models.agents.dqn_fast_path import numbers_for_a_check
from foxhunt_lit.models.agents.dqn_learner import Learner, PlainUpdates
from tests.making import TINY, small_data

SMALL = TINY | {"replay_size": 300, "update_every": 64, "seeds": (0, 1), "gamma": [0.8, 0.5], "correction": [0.7, 0.2]}
CASES = [
    {},
    {"head": "flat"},
    {"head": "target", "depth": 1, "width": 16},
    {"double": False, "dueling": False, "width": 37, "atoms": 19, "batch_size": 203},
    {"atoms": 2, "depth": 3, "width": 7, "batch_size": 5},
]


@pytest.fixture(scope="module")
def data():
    return small_data()


def prepared(data, kind=DQN, precision="32-true", threads=2, **changes):
    """Only the updates get the threads, since torch's own crawl on a busy machine."""
    model = kind(**SMALL | changes)
    model.prepare(data, torch.device("cpu"), 2, precision)
    model.updater.threads = threads
    model.warm_up()
    return model


def trained(data, **changes):
    model = prepared(data, **changes)
    for step in range(3):
        model.advance(step)
    return model


def after_one_update(model, spoil=lambda model: None):
    """All that an update changes or returns."""
    # Untrained heads are all alike, and so are the priorities of a new replay. Neither would show a fault.
    for purpose, weights in enumerate((model.weights.detach(), model.averaged)):
        weights.copy_(0.3 * streams.normal(model.random_key(8, purpose), weights.shape[1]))
    model.replay.priorities *= streams.normal(model.random_key(9), model.replay.priorities.shape[1]).exp()
    # With no history, Adam's step is the gradient's sign, which rounding decides where the gradient is near 0.
    model.variance.fill_(1e-6)
    numbers = numbers_for_a_check(model)
    numbers["max_grad_norm"][::2] = 1e3
    uniform = streams.uniform(model.random_key(10), replay.LEVELS, model.settings.batch_size).float()[None]
    spoil(model)
    (figures,), (norms,) = model.updater.run(model.adam_state, model.averaged, numbers, uniform, uniform)
    return model.state_dict() | {"figures": figures.T, "norms": norms}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_update_is_that_of_autograd(data, case):
    fast, plain = (after_one_update(prepared(data, kernels=kernels, **case)) for kernels in (True, False))
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-5)
    # These are a tenth of the clipped gradient, and a thousandth of its square.
    torch.testing.assert_close(fast["momentum"], plain["momentum"], rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(fast["variance"], plain["variance"], rtol=1e-3, atol=0)


def test_training_on_two_threads_acts_learns_and_records_as_the_plain_steps_do(data):
    fast, plain = trained(data), trained(data, kernels=False)
    assert (type(fast.updater), type(plain.updater)) == (ThreadedUpdates, PlainUpdates)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(fast.take_means(), plain.take_means(), rtol=1e-3, atol=1e-4)


def test_what_a_member_learns_depends_neither_on_the_threads_nor_on_the_other_members(data):
    sizes = {"width": 32, "batch_size": 512}
    together = trained(data, threads=3, **sizes)
    assert torch.equal(trained(data, threads=1, **sizes).weights, together.weights)
    seeds = torch.tensor([member.seed for member in together.members])
    assert torch.equal(trained(data, seeds=(1,), **sizes).weights, together.weights[seeds == 1])


def test_logits_too_large_to_exponentiate_still_give_a_finite_gradient(data):
    model = prepared(data)
    model.weights.detach().mul_(50)
    model.advance(0)
    assert model.learner.network.logits(model.weights, model.market.observe(model.state)).max() > 128
    assert model.healthy.all()


def test_exp_is_as_exact_as_float32_and_keeps_nan():
    x = np.linspace(-20, 0, 300, dtype=np.float32)
    np.testing.assert_allclose([*map(distributions.exp, x)], np.exp(x.astype(float)), rtol=1.5e-6)
    assert np.isnan(distributions.exp(np.float32("nan")))
    assert 0 <= distributions.exp(np.float32("-inf")) < 1e-20


@pytest.mark.parametrize("number", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", ["weights", "averaged", "replay.reward", "replay.discount", "replay.priorities"])
def test_a_number_that_is_not_finite_stops_at_most_its_own_member(data, name, number):
    def spoil(model):
        model.state_dict()[name][1] = number

    clean, fast = after_one_update(prepared(data)), after_one_update(prepared(data), spoil)
    plain = after_one_update(prepared(data, kernels=False), spoil)
    assert torch.equal(fast["healthy"], plain["healthy"])
    assert torch.equal(fast["updates"], plain["updates"])
    torch.testing.assert_close(fast["weights"], plain["weights"], rtol=1e-4, atol=1e-5, equal_nan=True)
    others = torch.arange(len(clean["weights"])) != 1
    assert all(torch.equal(fast[key][others], clean[key][others]) for key in clean)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf, 3e38, -1, 0])
def test_no_number_becomes_an_index_out_of_range(number):
    """The kernels run uncompiled here, so NumPy checks each index."""
    random = np.random.default_rng(0)

    def spoiled(*shape, share=0.3):
        return np.where(random.random(shape) < share, number, random.random(shape)).astype(np.float32)

    for share in (0.05, 0.3, 1):
        rows = batches.draw(spoiled(27, share=share), 3, random.random((replay.LEVELS, 8), np.float32))
        assert 0 <= rows.min() <= rows.max() < 27
    support = np.linspace(-1, 1, 4, dtype=np.float32)
    projected = distributions.project(np.full((4, 30), 0.25, np.float32), spoiled(30), spoiled(30), support)
    np.testing.assert_allclose(projected.sum(0), 1, rtol=1e-6)
    assert projected.min() >= 0


@pytest.mark.parametrize(("field", "number"), [(0, 0), (0, 1e9), (0, torch.nan), (2, -1), (2, 5), (2, torch.nan)])
def test_a_state_outside_the_market_is_an_error_and_torch_gets_its_threads_back(data, monkeypatch, field, number):
    model, counts = prepared(data), []
    model.replay.later[1, :, field] = number
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1] if counts else 3)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    with pytest.raises(IndexError, match="outside the market"):
        model.advance(0)
    assert (counts[0], counts[-1]) == (1, 3)


def test_a_product_of_any_shape_writes_nothing_outside_its_result():
    multiply = numba.njit(lambda left, right, out: products.multiply(left, right, out))
    random = np.random.default_rng(0)
    for rows, inner, columns in [(1, 1, 1), (1, 3, 16), (5, 2, 15), (6, 1, 17), (7, 9, 32), (13, 40, 43)]:
        left, right = (random.standard_normal(each, np.float32) for each in ((rows, inner), (inner, columns)))
        fenced = np.full((rows + 16, columns), np.nan, np.float32)
        multiply(left, right, fenced[8:-8])
        np.testing.assert_allclose(fenced[8:-8], left @ right, atol=1e-5)
        assert np.isnan(fenced).sum() == 16 * columns


def doubled(number):
    return 2 * number


def test_compiled_code_is_kept_in_the_cache_until_a_constant_changes_or_it_is_damaged(tmp_path, monkeypatch, capsys):
    def loaded():
        function = compiling._compiled.__wrapped__(doubled, (numba.int64,))
        assert function(4) == 8
        return bool(function.stats.cache_hits)

    monkeypatch.setenv("FOXHUNT_CACHE", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert (loaded(), loaded()) == (False, True)
    monkeypatch.setattr(batches, "LEAST_ERROR", 0.5)
    assert (loaded(), loaded(), capsys.readouterr().err) == (False, True, "")
    for file in tmp_path.glob("compiled/dqn-*/*/*.nbc"):
        file.write_bytes(b"")
    assert not loaded()
    assert "cannot be used" in " ".join(capsys.readouterr().err.split())
    monkeypatch.setenv("FOXHUNT_CACHE", str(file / "inside"))
    assert not loaded()
    assert "Not a directory" in " ".join(capsys.readouterr().err.split())


@pytest.mark.slow
def test_only_training_on_the_fast_path_imports_numba():
    script = """
import sys, torch
from foxhunt_lit import DQN
from tests.making import TINY, small_data
for kernels in (False, True):
    DQN(**TINY, kernels=kernels).prepare(small_data(), torch.device("cpu"), 1, "32-true")
    print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


@pytest.mark.parametrize(
    "change",
    [
        {"atoms": 1},
        {"noisy": True},
        {"regime_heads": True},
        {"hindsight": 0.5},
        {"reward": "sharpe"},
        {"precision": "bf16-mixed"},
    ],
    ids=str,
)
def test_settings_that_it_does_not_cover_take_the_plain_steps(data, change):
    model = prepared(data, **change)
    assert (type(model.updater), model.explorer) == (PlainUpdates, Learner.explore)


def test_a_subclass_that_changes_the_loss_is_trained_on_its_own_loss(data):
    class Indifferent(Learner):
        def loss(self, *arguments):
            loss, *others = super().loss(*arguments)
            return 0 * loss, *others

    class Own(DQN):
        def _learner(self, *arguments):
            learner = super()._learner(*arguments)
            return Indifferent(*(getattr(learner, field.name) for field in fields(learner)))

    assert not trained(data, kind=Own).take_means()[0]["train/gradient_norm"].any()


def test_a_subclass_that_learns_in_its_own_way_has_its_rollout_first(data):
    seen = []

    class Own(DQN):
        def learn(self):
            seen.append(self.state.clone())
            super().learn()

    assert torch.equal(trained(data, kind=Own).state, seen[-1])
