import json

import pytest
import torch

from foxhunt_lit.experiment.checkpoints import AtomicCheckpointIO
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


def test_a_checkpoint_is_of_its_own_moment_though_the_card_is_busy(tmp_path):
    saver, weights = AtomicCheckpointIO(behind=True), torch.zeros(1000, device="cuda")
    for epoch in range(3):
        # About a fifth of a second.
        torch.cuda._sleep(400_000_000)
        weights += 1
        saver.save_checkpoint({"state_dict": {"weights": weights}}, tmp_path / "last.ckpt")
        weights += 10
        saver.teardown()
        assert saver.load_checkpoint(tmp_path / "last.ckpt")["state_dict"]["weights"].eq(11 * epoch + 1).all()
