import json

import pytest
import torch

from tests.making import SMALL

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_doctor_passes_and_agrees_with_torch(foxhunt):
    status, out, _ = foxhunt("doctor", "--require-gpu", "--json")
    report = json.loads(out)
    assert (status, report["faults"], report["checks"]["graph capture on cuda:0"]) == (0, [], True)
    assert torch.cuda.get_device_name() in [card["name"] for card in report["cards"]]
    assert report["architectures"] == torch.cuda.get_arch_list()
    assert set(report["libraries"]["loaded"].values()) == {int(torch.version.cuda.partition(".")[0])}


def test_checkpoints_that_are_written_behind_the_training_are_whole(foxhunt):
    assert foxhunt("train", *SMALL, "trainer.accelerator=gpu", "trainer.max_epochs=7", "out=run")[0] == 0
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert (len(checkpoint["history"]), checkpoint["state_dict"]["iteration"].tolist()) == (7, [14] * 4)
