"""The tuned path. These need a GPU."""

import lightning
import numpy as np
import pytest
import torch

from tests.making import fit, small_data, tiny_ppo

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class ForbidSync(lightning.Callback):
    """Makes any wait for the device an error, from an epoch's start to the end of its validation."""

    epochs = 0

    def on_train_epoch_start(self, *args):
        torch.cuda.set_sync_debug_mode("error")

    def on_train_epoch_end(self, *args):
        with pytest.raises(RuntimeError, match="synchroniz"):
            torch.ones(1, device="cuda").item()
        torch.cuda.set_sync_debug_mode("default")
        self.epochs += 1

    def on_exception(self, *args):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(("compiled", "actions"), [(False, "target"), (False, "all"), (True, "all")])
def test_an_epoch_never_waits_for_the_host_and_agrees_with_the_cpu(compiled, actions):
    options = {"seeds": (0, 1), "actions": actions, "lr": 1e-4}
    watch = ForbidSync()
    on_gpu = fit(tiny_ppo(compile=compiled, **options), small_data(symbols=2), accelerator="cuda", callbacks=[watch])
    on_cpu = fit(tiny_ppo(**options), small_data(symbols=2))

    assert watch.epochs == 2
    assert on_gpu.path == ("compiled graphs" if compiled else "graphs")
    assert on_gpu.trainer.global_step == on_cpu.trainer.global_step == 4
    torch.testing.assert_close(on_gpu.momentum.cpu(), on_cpu.momentum, atol=2e-3, rtol=0.05)
    for name in ("train/loss", "train/reward", "train/entropy"):
        torch.testing.assert_close(on_gpu.history[-1].means[name], on_cpu.history[-1].means[name], atol=0.02, rtol=0)


def test_the_guard_works_inside_a_graph():
    model = fit(tiny_ppo(lr=[1e-3, 1e30]), small_data(), accelerator="cuda")
    assert model.healthy[:, 0].tolist() == [True, True, False, False]


def test_bf16_trains_and_decides():
    model = fit(tiny_ppo(), small_data(), accelerator="cuda", precision="bf16-mixed")
    assert model.healthy.all()
    assert np.isin(model.decisions()[0][0].target, [-1, -0.5, 0, 0.5, 1]).all()


def test_a_checkpoint_resumes_on_the_gpu(tmp_path):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    options = {"epochs": 3, "accelerator": "cuda"}
    whole = fit(tiny_ppo(), small_data(), callbacks=[saver], enable_checkpointing=True, **options)
    resumed = fit(tiny_ppo(), small_data(), checkpoint=tmp_path / "epoch=0.ckpt", **options)
    torch.testing.assert_close(resumed.weights, whole.weights)
