"""A plain LightningModule's members as graphs on several streams. These need a GPU."""

import pytest
import torch

from foxhunt_lit import as_model
from foxhunt_lit.models.host_state import row_to_state
from tests.making import fit, small_data
from tests.models.plain_modules import Adversarial, Attending, Steady

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(kind, **settings):
    model = as_model(kind)(seeds=(0, 1), steps_per_epoch=2560, batch_size=64, **settings)
    return fit(model, small_data(symbols=3), 3, accelerator="cuda")


@pytest.mark.parametrize(
    ("kind", "settings"), [(Steady, {"dropout": 0.3, "label": "ranked"}), (Attending, {}), (Adversarial, {})]
)
def test_members_that_train_together_end_as_they_would_under_their_own_trainers(kind, settings):
    class Hooked(kind):
        def on_train_batch_start(self, *args):
            pass

    together, in_turn = trained(kind, **settings), trained(Hooked, **settings)
    assert (together.execution_mode, together.held_back_by) == ("graphs", None)
    assert in_turn.execution_mode == "eager"
    assert "has its own on_train_batch_start" in in_turn.held_back_by
    for ours, theirs in zip(together.host["weights"], in_turn.host["weights"], strict=True):
        torch.testing.assert_close(row_to_state(ours), row_to_state(theirs), atol=2e-3, rtol=0)
    torch.testing.assert_close(
        *({k: v for k, v in each.history[-1].means.items() if "module/" in k} for each in (together, in_turn)),
        atol=2e-3,
        rtol=0,
    )


class Masked(Steady):
    def loss(self, batch, index):
        return (self(batch[0]) - batch[1])[batch[1].isfinite()].square().mean()


class Synchronising(Steady):
    def loss(self, batch, index):
        torch.cuda.synchronize()
        return super().loss(batch, index)


class Flattening(Attending):
    def forward(self, past):
        self.recurrence.flatten_parameters()
        return super().forward(past)


@pytest.mark.parametrize("kind", [Masked, Synchronising, Flattening])
def test_a_step_that_waits_for_the_gpu_or_moves_its_weights_is_left_to_lightning(kind):
    model = trained(kind)
    assert model.execution_mode == "eager"
    assert f"since {kind.__name__}" in model.held_back_by
    assert model.history[-1].means["train/loss"].isfinite().all()
