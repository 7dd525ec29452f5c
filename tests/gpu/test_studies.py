"""A study's trials on streams of their own. These need a GPU."""

import pytest
import torch

from foxhunt_lit.models.forecasters import replicas
from tests.tuning.trials_together import assert_same_trials, run_study

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("settings", "spare_bytes"),
    [(["model=tft"], 10**10), (["model=tft"], 1), (["model=dmn", "data.symbols=3"], 10**10)],
    ids=["tft", "tft with room for one", "dmn"],
)
def test_trials_that_train_together_end_as_they_would_in_turn(foxhunt, monkeypatch, settings, spare_bytes):
    monkeypatch.setattr(replicas, "spare_memory", lambda device: spare_bytes)
    study = [*settings, "model.dropout=0.1", "seeds=2", "study.trials=14", "study.pack=13", "trainer.accelerator=gpu"]
    together, fits, _ = run_study(foxhunt, monkeypatch, "together", True, *study)
    assert fits == 0
    in_turn, _, _ = run_study(foxhunt, monkeypatch, "in_turn", False, *study)
    assert_same_trials(together, in_turn, rel=1e-3)
