"""DQN's fast path on a CPU against its plain steps, which use autograd."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields

import pytest
import torch

from foxhunt_lit import DQN
from foxhunt_lit.compute import streams
from foxhunt_lit.models.agents import replay
from foxhunt_lit.models.agents.dqn_cpu import batches, updates
from foxhunt_lit.models.agents.dqn_cpu.batches import Observations, Sampler
from foxhunt_lit.models.agents.dqn_cpu.gradient import Gradient
from foxhunt_lit.models.agents.dqn_cpu.updates import ThreadedUpdates, share_out
from foxhunt_lit.models.agents.dqn_learner import Learner, PlainUpdates
from tests.making import TINY, small_data

SMALL = TINY | {"replay_size": 300, "update_every": 64, "seeds": (0, 1), "gamma": [0.8, 0.5], "correction": [0.7, 0.2]}
CASES = [
    {},
    {"head": "flat"},
    {"head": "target", "depth": 1},
    {"double": False, "dueling": False},
    {"atoms": 2, "depth": 3, "width": 7, "batch_size": 5},
]


@pytest.fixture(scope="module")
def data():
    return small_data()


@pytest.fixture
def two_threads(monkeypatch):
    """Each takes several groups. Only the updates get them, since torch's own threads crawl on a busy machine."""
    monkeypatch.setattr(updates, "FEWEST_SAMPLES", 1)
    monkeypatch.setattr(updates, "MOST_SAMPLES", 100)
    before = torch.get_num_threads()

    @contextmanager
    def given_two_cores():
        torch.set_num_threads(2)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    monkeypatch.setattr(ThreadedUpdates, "__init__", given_two_cores()(ThreadedUpdates.__init__))
    return given_two_cores


def prepared(data, kind=DQN, precision="32-true", **changes):
    model = kind(**SMALL | changes)
    model.prepare(data, torch.device("cpu"), 2, precision)
    model.warm_up()
    return model


def trained(data, **changes):
    model = prepared(data, **changes)
    for step in range(3):
        model.advance(step)
    return model


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_batch_and_its_gradient_are_those_of_autograd(data, case):
    model = prepared(data, kernels=False, **case)
    numbers, size, everyone = model.scheduled(), model.settings.batch_size, slice(None)
    # Untrained heads are all alike, and so are the priorities of a new replay. Neither would show a fault.
    weights, averaged = 0.3 * streams.normal(model.random_key(8), 2, model.weights.shape[1]).float().transpose(0, 1)
    priorities = model.replay.priorities
    priorities *= streams.normal(model.random_key(9), priorities.shape[1]).exp()
    uniform = streams.uniform(model.random_key(10), replay.LEVELS, size).float()

    batch = Sampler(Observations(model.market), model.replay, everyone).draw(uniform, numbers["correction"])
    gradient, error, figures = Gradient(model.learner, weights, averaged, numbers["atoms"], size)(batch)
    wanted = model.updater.gradient(weights, averaged, priorities, numbers, uniform, uniform)
    torch.testing.assert_close((gradient, batch.rows, error, figures), wanted, rtol=1e-4, atol=1e-5)


def test_logits_too_large_to_exponentiate_still_give_a_finite_gradient(data):
    model = prepared(data)
    model.weights.detach().mul_(50)
    model.advance(0)
    assert model.learner.network.logits(model.weights, model.market.observe(model.state)).max() > 128
    assert model.healthy.all()


@pytest.mark.parametrize("largest_table", [batches.LARGEST_TABLE, 0])
@pytest.mark.usefixtures("two_threads")
def test_training_on_two_threads_acts_learns_and_records_as_the_plain_steps_do(data, monkeypatch, largest_table):
    monkeypatch.setattr(batches, "LARGEST_TABLE", largest_table)
    fast, plain = trained(data), trained(data, kernels=False)
    assert (type(fast.updater), type(plain.updater)) == (ThreadedUpdates, PlainUpdates)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(fast.take_means(), plain.take_means(), rtol=1e-3, atol=1e-4)


def test_what_is_learned_does_not_depend_on_how_members_are_grouped(data, monkeypatch):
    sizes = {"width": 32, "batch_size": 512}
    together = trained(data, **sizes)
    monkeypatch.setattr(updates, "MOST_SAMPLES", 3 * 512)
    assert torch.equal(trained(data, **sizes).weights, together.weights)


def test_an_error_on_a_thread_reaches_the_caller_and_torch_gets_its_threads_back(data, monkeypatch, two_threads):
    def fail(*_):
        raise RuntimeError(f"{threading.current_thread().name} has {torch.get_num_threads()}")

    model = prepared(data)
    monkeypatch.setattr(replay, "reprioritise", fail)
    with two_threads(), ThreadPoolExecutor() as later:
        with pytest.raises(RuntimeError, match=r"ThreadPoolExecutor.* has 1"):
            model.advance(0)
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


@pytest.mark.parametrize(
    ("members", "batch", "cores", "threads", "sizes"),
    [
        (12, 512, 2, 2, [6, 6]),
        (12, 512, 1, 1, [12]),
        (12, 512, 6, 3, [4, 4, 4]),
        (12, 64, 2, 1, [12]),
        (1, 65536, 8, 1, [1]),
        (41, 512, 2, 2, [10, 10, 10, 11]),
    ],
)
def test_every_member_is_in_one_group(members, batch, cores, threads, sizes):
    found, groups = share_out(members, batch, cores)
    assert (found, [group.stop - group.start for group in groups]) == (threads, sizes)
    assert [member for group in groups for member in range(members)[group]] == list(range(members))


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


@pytest.mark.usefixtures("two_threads")
def test_a_subclass_that_learns_in_its_own_way_has_its_rollout_first(data):
    seen = []

    class Own(DQN):
        def learn(self):
            seen.append(self.state.clone())
            super().learn()

    assert torch.equal(trained(data, kind=Own).state, seen[-1])
