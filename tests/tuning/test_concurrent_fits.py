"""A batch's network trials train without a Trainer, and stay ready from rung to rung. tests/gpu has the streams."""

from types import SimpleNamespace

import pytest
import torch

from foxhunt_lit import KAN, PPO
from foxhunt_lit.compute.interleaving import interleave
from foxhunt_lit.tuning import concurrent_fits
from tests.tuning.trials_together import assert_same_trials, run_study

STUDY = ["model=kan", "model.dropout=0.1", "study.trials=4", "study.pack=4", "trainer.check_val_every_n_epoch=2"]


def test_trials_end_as_they_would_in_turn_even_if_the_memory_runs_out(foxhunt, monkeypatch):
    in_turn, fits, _ = run_study(foxhunt, monkeypatch, "in_turn", False, *STUDY)
    assert fits > 4
    together, fits, _ = run_study(foxhunt, monkeypatch, "together", True, *STUDY)
    assert fits == 0
    assert_same_trials(together, in_turn, rel=1e-9)

    train = concurrent_fits._train

    def short_of_memory(model, epochs, validate_every):
        yield from train(model, epochs, validate_every)
        if epochs.start:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(concurrent_fits, "_train", short_of_memory)
    rescued, fits, errors = run_study(foxhunt, monkeypatch, "rescued", True, *STUDY)
    assert fits > 0
    assert "they will take turns" in errors
    assert_same_trials(rescued, in_turn, rel=1e-9)


class WithItsOwnLoss(KAN):
    def loss(self, batch):
        return 2 * super().loss(batch)


class WithAHook(WithItsOwnLoss):
    def on_train_epoch_end(self):
        super().on_train_epoch_end()


@pytest.mark.parametrize(
    ("model", "extras", "expected"),
    [(WithItsOwnLoss, {}, True), (WithAHook, {}, False), (KAN, {"min_epochs": 3}, False), (PPO, {}, False)],
)
def test_a_trial_that_needs_anything_of_a_trainer_gets_one(model, extras, expected):
    config = SimpleNamespace(build_model=model, trainer=SimpleNamespace(extras=extras))
    assert concurrent_fits._needs_no_trainer(SimpleNamespace(addons=None, config=config)) is expected


@pytest.mark.parametrize(("room", "expected"), [(True, "a0 b0 b1 b2 a1 a2"), (False, "a0 a1 a2 b0 b1 b2")])
def test_a_task_whose_stream_is_done_goes_first_and_none_starts_without_room(room, expected):
    steps = []

    def task(name, done):
        for step in range(2):
            steps.append(f"{name}{step}")
            yield SimpleNamespace(query=lambda: done)
        steps.append(f"{name}2")

    interleave([task("a", done=False), task("b", done=True)], lambda: room)
    assert steps == expected.split()
