"""A plain LightningModule without its Trainer, and the checks that say when that is safe. tests/gpu has the graphs."""

import itertools
import random
from collections import deque

import numpy as np
import pytest
import torch

from foxhunt_lit.datamodule.batches import RowLoader
from foxhunt_lit.models.forecasters.module_steps import ModuleSteps, NeedsTrainer
from foxhunt_lit.models.forecasters.one_epoch import fit_one_epoch
from foxhunt_lit.models.forecasters.repeatability import require_repeatable
from foxhunt_lit.models.host_state import row_to_state, state_to_row
from foxhunt_lit.models.seeding import seeded
from tests.models.plain_modules import Adversarial, Attending, Steady

with seeded(0):
    PAST, LABEL = torch.randn(40, 2, 3), torch.randn(40, 2)
BATCHES = RowLoader(torch.arange(40), 12, lambda rows: (PAST[rows], LABEL[rows]))
SEEN, RECENT, TOTALS, GENERATOR = [], deque([None], maxlen=1), np.zeros(2), np.random.default_rng(0)


def one_epoch(kind, checkpoint, with_trainer):
    with seeded(1):
        module = kind(3)
    checkpoint = checkpoint and row_to_state(state_to_row(checkpoint))
    if with_trainer:
        options = {"device": torch.device("cpu"), "checkpoint": checkpoint, "arguments": {"max_epochs": 9}}
        return fit_one_epoch(module, BATCHES, BATCHES, **options)
    steps = ModuleSteps(module, checkpoint, bf16=False)
    for batch in BATCHES:
        steps.step(batch)
    steps.validate(BATCHES)
    return steps.finish()


@pytest.mark.parametrize("kind", [Steady, Attending, Adversarial])
def test_it_trains_and_logs_as_a_trainer_does_and_each_resumes_the_other(kind):
    require_repeatable(ModuleSteps(kind(3), None, bf16=False), list(BATCHES)[:3], BATCHES)
    ours = theirs = None
    for with_trainer in (False, True, False):
        ours = one_epoch(kind, ours and ours.checkpoint, with_trainer)
        theirs = one_epoch(kind, theirs and theirs.checkpoint, with_trainer=True)
        torch.testing.assert_close(ours.checkpoint["state_dict"], theirs.checkpoint["state_dict"])
        assert ours.logged == pytest.approx(theirs.logged, rel=1e-5)
        assert (ours.loss, ours.batches, ours.learning_rate) == pytest.approx(theirs[1:4], rel=1e-5)


def count(module):
    module.count = getattr(module, "count", 0) + 1


def replace_a_buffer(module):
    module.layers[2].running_mean = module.layers[2].running_mean * 0.9


def counter():
    steps = iter(range(1, 99))
    return lambda module, index: 1 / next(steps)


def swap_the_weights_memory(module):
    module.layers[1].weight.data = module.layers[1].weight.data.clamp(-1, 1)


def ask_to_stop(module):
    module.trainer.should_stop = True


IN_A_STEP = [
    ("training", "uses the batch's index", lambda module, index: index % 100 == 99),
    ("training", "uses its Trainer", lambda module, index: module.current_epoch),
    ("training", "uses its Trainer", lambda module, index: module.global_step),
    ("training", "reads a tensor on the host", lambda module, index: module.layers[1].bias.sum().item()),
    ("training", "changes `count`", lambda module, index: count(module)),
    ("training", "changes `SEEN`", lambda module, index: SEEN.append(None)),
    ("training", "changes `RECENT`", lambda module, index: RECENT.append(object())),
    ("training", "changes `TOTALS`", lambda module, index: TOTALS.__iadd__(1)[0] < 0),
    ("training", "changes `GENERATOR`", lambda module, index: GENERATOR.random() > 1),
    ("training", "changes a parameter or a buffer", lambda module, index: replace_a_buffer(module)),
    ("training", "changes a parameter or a buffer", lambda module, index: swap_the_weights_memory(module)),
    ("training", "changes a random number generator", lambda module, index: random.random() > 1),
    ("training", "does not do the same", counter()),
    ("training", "logs a str", lambda module, index: module.log("name", "text")),
    ("validation", "uses its Trainer", lambda module, index: ask_to_stop(module)),
    ("validation", "changes `count`", lambda module, index: count(module)),
    ("validation", "reads a tensor on the host", lambda module, index: module.layers[1].bias.sum() > 99),
]


@pytest.mark.parametrize(("step", "reason", "action"), IN_A_STEP)
def test_a_step_that_a_graph_would_not_repeat_is_left_to_lightning(step, reason, action):
    class Unsteady(Steady):
        def loss(self, batch, index):
            acts = self.training == (step == "training")
            return super().loss(batch, index) * (1 + float((acts and action(self, index)) or 0))

    with pytest.raises(NeedsTrainer, match=reason):
        require_repeatable(ModuleSteps(Unsteady(3), None, bf16=False), list(BATCHES)[:3], BATCHES)


def with_a_scheduler(module):
    return [optimiser := torch.optim.SGD(module.parameters(), 0.1)], [torch.optim.lr_scheduler.StepLR(optimiser, 1)]


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"on_train_epoch_end": lambda self: None}, "has its own on_train_epoch_end"),
        ({"steps": itertools.count()}, "changes `steps`"),
        ({"configure_optimizers": with_a_scheduler}, "has a scheduler"),
        ({"configure_optimizers": lambda self: torch.optim.LBFGS(self.parameters())}, "uses LBFGS"),
    ],
)
def test_hooks_iterators_schedulers_and_other_optimisers_are_left_to_lightning(members, reason):
    with pytest.raises(NeedsTrainer, match=reason):
        require_repeatable(
            ModuleSteps(type("Own", (Steady,), members)(3), None, bf16=False), list(BATCHES)[:3], BATCHES
        )
