"""The tuned path. These need a GPU."""

import lightning
import numpy as np
import pytest
import torch

from foxhunt_lit import DQN, Neural
from foxhunt_lit.models.agents.qnetwork import project
from foxhunt_lit.models.forecasters import replicas
from tests.making import (
    MODELS,
    NETWORKS,
    TINY,
    fit,
    model_of,
    net_return,
    small_data,
    smallest,
    tiny_network,
    tiny_ppo,
    trainer_of,
)
from tests.models.doors import EXAMPLES, example_class

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class ForbidSync(lightning.Callback):
    """Makes any wait for the device an error, from an epoch's start to the start of its validation."""

    epochs = 0

    def on_train_epoch_start(self, *args):
        torch.cuda.set_sync_debug_mode("error")

    def on_validation_start(self, trainer, model):
        if trainer.sanity_checking:
            return
        with pytest.raises(RuntimeError, match="synchroniz"):
            torch.ones(1, device="cuda").item()
        torch.cuda.set_sync_debug_mode("default")
        self.epochs += 1

    def on_exception(self, *args):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(("compiled", "actions"), [(False, "target"), (False, "all"), (True, "all")])
def test_an_epoch_never_waits_for_the_host_and_agrees_with_the_cpu(compiled, actions):
    options = {"seeds": (0, 1), "actions": actions, "lr": 1e-4, "kernels": not compiled}
    # Without its kernel, an account of several symbols is settled on the host.
    watch, symbols = ForbidSync(), 1 if compiled else 2
    on_gpu = fit(
        tiny_ppo(compile=compiled, **options), small_data(symbols=symbols), accelerator="cuda", callbacks=[watch]
    )
    on_cpu = fit(tiny_ppo(**options), small_data(symbols=symbols))

    assert watch.epochs == 2
    assert on_gpu.execution_mode == ("compiled graphs" if compiled else "graphs")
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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dqn", {}),
        ("dqn", {"compile": True, "kernels": False}),
        ("dqn", {"noisy": True, "hindsight": 0.5, "head": "flat", "regime_heads": True}),
        ("dqn", {"atoms": 1, "reward": "sharpe"}),
        ("iql", {"reward": "drawdown"}),
        ("iql", {"compile": True}),
    ],
    ids=str,
)
def test_the_other_agents_never_wait_for_the_host_either(name, options):
    sizes = TINY | {"lr": 1e-4, "seeds": (0, 1)} | ({"update_every": 32} if name == "dqn" else {})
    watch, symbols = ForbidSync(), 2 if options.get("kernels", True) else 1
    on_gpu = fit(model_of(name, **sizes, **options), small_data(symbols=symbols), accelerator="cuda", callbacks=[watch])
    on_cpu = fit(model_of(name, **sizes, **options), small_data(symbols=symbols))
    assert watch.epochs == 2
    torch.testing.assert_close(on_gpu.updates, on_cpu.updates)
    torch.testing.assert_close(
        on_gpu.history[0].means["train/loss"], on_cpu.history[0].means["train/loss"], atol=0.02, rtol=0.1
    )


def test_two_streams_train_as_one_does(monkeypatch):
    def trained():
        return fit(model_of("dqn", steps_per_epoch=8192), small_data(), accelerator="cuda")

    together = trained()
    monkeypatch.setattr(DQN, "overlaps", False)
    in_turn = trained()
    assert torch.equal(together.replay.state, in_turn.replay.state)
    assert torch.equal(together.weights, in_turn.weights)


def test_the_projection_is_the_cpus_in_whatever_order_a_card_adds():
    draws = torch.randn(2, 4, 51, 512, generator=torch.Generator().manual_seed(0))
    given = (draws[0].softmax(1), 2 * draws[1], torch.linspace(-2, 2, 51).view(1, -1, 1))
    chances, returns, support = (each.cuda() for each in given)
    projected = project(chances, returns, support)
    assert torch.equal(projected, project(chances.flip(1), returns.flip(1), support))
    torch.testing.assert_close(projected.cpu(), project(*given))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in NETWORKS if name != "diffusion"),
        ("tft", {"compile": True}),
        ("tft", {"micro_batch": 24, "recompute": True}),
    ],
    ids=str,
)
def test_a_captured_forecaster_agrees_with_the_cpu(name, options):
    on_gpu, on_cpu = (
        fit(tiny_network(name, **options), small_data(symbols=2), accelerator=each) for each in ("cuda", "cpu")
    )
    for curve in ("train/loss", "val/rmse"):
        torch.testing.assert_close(on_gpu.history[-1].means[curve], on_cpu.history[-1].means[curve], atol=0, rtol=0.005)


@pytest.mark.parametrize("body", ["mlp", "lstm", "attention"])
def test_a_captured_momentum_network_agrees_with_the_cpu(body):
    on_gpu, on_cpu = (
        fit(tiny_network("dmn", body=body), small_data(symbols=3), accelerator=each) for each in ("cuda", "cpu")
    )
    assert "graphs" in on_gpu.execution_mode
    for curve in ("train/loss", "val/loss"):
        torch.testing.assert_close(on_gpu.history[-1].means[curve], on_cpu.history[-1].means[curve], atol=0.005, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tft", {"dropout": 0.3}),
        ("diffusion", {"label": "ranked", "patience": 1}),
        ("dmn", {"dropout": 0.2, "body": "lstm"}),
        ("kan", {"scheduler": "torch.optim.lr_scheduler.LinearLR", "scheduler_interval": "step"}),
    ],
    ids=str,
)
def test_members_that_train_together_take_the_steps_that_they_would_alone(name, options, monkeypatch):
    groups, train_together = [], replicas.train_together

    def watched(replicas, members, **rest):
        groups.append(members)
        return train_together(replicas, members, **rest)

    def trained(most):
        groups.clear()
        monkeypatch.setattr(replicas, "MOST_REPLICAS", most)
        model = fit(tiny_network(name, seeds=(0, 1, 2), **options), small_data(symbols=3), 3, accelerator="cuda")
        assert groups[0] == list(range(most))
        return model.host.state_dict()

    monkeypatch.setattr(replicas, "train_together", watched)
    alone = trained(1)
    for most in (4, 6):
        torch.testing.assert_close(trained(most), alone, atol=1e-6, rtol=0)


@pytest.mark.parametrize("reason", ["cuDNN", "make_body"])
def test_members_take_turns_when_copies_of_their_network_would_share_something(reason):
    class Recurrent(torch.nn.Module):
        def __init__(self, recurrence, outputs):
            super().__init__()
            self.recurrence, self.readout = recurrence, torch.nn.Linear(4, outputs)

        def forward(self, past):
            return self.readout(self.recurrence(past[..., :4])[0][:, -1])

    shared = torch.nn.GRU(4, 4, batch_first=True)

    class Own(Neural):
        def make_body(self, features, horizons):
            deep = torch.nn.GRU(4, 4, num_layers=2, dropout=0.2, batch_first=True)
            return Recurrent(deep if reason == "cuDNN" else shared, 4 * horizons)

    model = fit(Own(steps_per_epoch=512), small_data(), accelerator="cuda")
    assert "1 at a time" in model.held_back_by
    assert reason in model.held_back_by
    assert model.history[-1].healthy.all()


def test_fewer_members_train_at_once_when_memory_is_short(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (3 * 10**9, 4 * 10**9))
    counts = [replicas.replica_count(12, each, torch.device("cuda")) for each in (5 * 10**7, 5 * 10**8, 2 * 10**9)]
    assert counts == [12, 3, 1]


def test_a_body_that_waits_for_the_host_outside_training_still_forecasts():
    class Checked(torch.nn.Linear):
        def forward(self, past):
            assert self.training or past.isfinite().all()
            return super().forward(past[:, -1])

    class Careful(Neural):
        def make_body(self, features, horizons):
            return Checked(features, 4 * horizons)

    model = fit(Careful(), small_data(), accelerator="cuda")
    assert model.execution_mode == "graphs"
    assert model.history[-1].means["val/loss"].isfinite().all()


def test_recomputing_inside_a_graph_keeps_the_dropout_of_the_first_pass():
    kept, again = (
        fit(tiny_network("mamba2", dropout=0.5, recompute=each), small_data(), 1, accelerator="cuda")
        for each in (False, True)
    )
    moments = [model.host["descent"][:, 1].flatten() for model in (kept, again)]
    assert torch.cosine_similarity(*moments, dim=0) > 0.999


@pytest.mark.parametrize("name", ["tggn", "kan"])
def test_graphs_of_whole_dates_and_ranked_labels_agree_with_the_cpu(name):
    settings = {"batch_by": "date", "dates_per_batch": 4, "label": "ranked"}
    on_gpu, on_cpu = (
        fit(tiny_network(name, **settings), small_data(symbols=6), 3, accelerator=each) for each in ("cuda", "cpu")
    )
    assert on_gpu.execution_mode == "graphs"
    torch.testing.assert_close(on_gpu.host["weights"], on_cpu.host["weights"], atol=2e-3, rtol=0)


def test_validation_leaves_the_weights_where_a_captured_graph_expects_them():
    class Watch(lightning.Callback):
        addresses = set()

        def on_train_epoch_start(self, trainer, model):
            self.addresses.add(tuple(each.data_ptr() for each in model.parameters()))

    model = fit(tiny_network("tft"), small_data(), 3, accelerator="cuda", callbacks=[Watch()])
    assert (model.execution_mode, len(Watch.addresses)) == ("graphs", 1)


@pytest.mark.parametrize(
    "options", [{"optimizer": "torch.optim.SGD"}, {"scheduler": "torch.optim.lr_scheduler.LinearLR"}], ids=str
)
def test_another_optimiser_or_a_scheduler_agrees_with_the_cpu(options):
    on_gpu, on_cpu = (
        fit(tiny_network("kan", **options), small_data(), 3, accelerator=each) for each in ("cuda", "cpu")
    )
    assert on_gpu.execution_mode == ("eager" if "optimizer" in options else "graphs")
    torch.testing.assert_close(on_gpu.host["weights"], on_cpu.host["weights"], atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["ppo", "tft", "linear", "lightgbm", "ensemble", *EXAMPLES])
def test_a_checkpoint_from_the_gpu_is_tested_alike_on_either_device(name, manual_models, tmp_path):
    model = example_class(name)(**EXAMPLES[name].tiny) if name in EXAMPLES else smallest(name)
    fit(model, small_data(strength=0.6), accelerator="cuda").trainer.save_checkpoint(tmp_path / "last.ckpt")
    tables = []
    for device in ("cuda", "cpu"):
        loaded, trainer = type(model).load_from_checkpoint(tmp_path / "last.ckpt"), trainer_of(accelerator=device)
        for call in (trainer.validate, trainer.test):
            assert call(loaded, small_data(strength=0.6), verbose=False)[0]
        tables += trainer.predict(loaded, small_data(strength=0.6))
    assert (tables[0]["target"] == tables[1]["target"]).mean() > 0.95


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_it_trains_validates_and_predicts_on_the_gpu(name, precision):
    """Capturing a graph fails on any tensor that is left on the host, and so does mixing devices outside one."""
    for symbols in (1, 2):
        data = small_data(symbols=symbols, strength=0.6, memory=3)
        model = fit(smallest(name), data, accelerator="cuda", precision=precision)
        assert "graphs" in model.execution_mode or model.fits_once
        assert model.history[-1].healthy.all()
        assert model.plan("test").is_cuda
        assert np.isfinite(net_return(model))
        assert all(table.num_rows for table in model.diagnostics().tables.values())
