"""The base of the network forecasters. A subclass gives the layers, and this trains them as Lightning expects."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foxhunt_lit.compute.capture import choose_execution_mode
from foxhunt_lit.compute.kernels.verification import KernelCheck
from foxhunt_lit.data.bars import Ints
from foxhunt_lit.datamodule.batches import Batch
from foxhunt_lit.errors import InputError
from foxhunt_lit.models.forecasters.forecast_graphs import predict_in_graphs
from foxhunt_lit.models.forecasters.heads import Head, QuantileHead
from foxhunt_lit.models.forecasters.kernel_checks import layer_checks
from foxhunt_lit.models.forecasters.layers import Block, Fusible
from foxhunt_lit.models.forecasters.optimiser import FlatAdamW, FlatState, WeightLoader, flat_weights
from foxhunt_lit.models.forecasters.optimiser_config import build_optimiser, build_scheduler
from foxhunt_lit.models.forecasters.repeatability import shares_dropout_state
from foxhunt_lit.models.forecasters.replicas import ReplicatedTraining
from foxhunt_lit.models.forecasters.settings import NeuralSettings
from foxhunt_lit.models.host_state import empty_rows
from foxhunt_lit.models.optimiser_check import optimiser_check
from foxhunt_lit.models.seeding import ANOTHER_DRAW, FIRST_WEIGHTS, member_seed, seeded


class BodyAndHead(nn.Module):
    atoms: Tensor

    def __init__(self, body: nn.Module, head: Head, atoms: Tensor) -> None:
        super().__init__()
        self.body, self.head = body, head
        self.register_buffer("atoms", atoms)

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        return self.head.forecast(self.body(*inputs), self.atoms)


class Neural(ReplicatedTraining):
    """A forecaster that is a network. A subclass annotates `settings` and writes `make_body`.

    The body is trained for each fold and seed, with validation, early stopping and checkpoints. It may be any module
    whose only state is its parameters.
    """

    settings: NeuralSettings
    network: BodyAndHead
    _loader: WeightLoader | None = None
    prefers_bf16 = True
    memory_advice = (
        "Set model.micro_batch below model.batch_size, or model.recompute=true: neither changes what is learned. "
        "Or lower model.window or model.width."
    )

    @abstractmethod
    def make_body(self, features: int, horizons: int) -> nn.Module:
        """An ordinary module, from [batch, window, feature] to [batch, horizons x QuantileHead.size]."""

    def make_head(self) -> Head:
        return QuantileHead()

    def loss(self, batch: Batch) -> Tensor:
        """The mean over a batch. A label that spans h bars overlaps its neighbours, so it counts for 1/h."""
        *inputs, label = batch
        with self.autocast(training=True):
            output = self.run_body(*inputs)
        with self.autocast(training=False):
            if self.trains_by_date:
                real = ~label[:, :1].isnan()
                losses = self.head.loss(output.float(), label.nan_to_num(), self.atoms)
                return (losses * real * self._horizon_weights).sum() / real.sum()
            losses = self.head.loss(output.float(), label, self.atoms)
        return (losses * self._horizon_weights).sum() / len(label)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor | None:
        if not self.automatic_optimization:
            # The updates have been fused, so this step is one member's whole epoch.
            return super().training_step(batch)
        if (size := self.settings.micro_batch or len(batch[-1])) >= len(batch[-1]):
            return self.loss(batch)
        # Each micro-batch's activations are worked out again in the backward pass, so only one is held at a time.
        parts = zip(*(each.split(size) for each in batch), strict=True)
        losses = [checkpoint(self.loss, part, use_reentrant=False) * len(part[-1]) for part in parts]
        return torch.stack(losses).sum() / len(batch[-1])

    def configure_optimizers(self) -> Any:
        settings = self.settings
        optimizer: torch.optim.Optimizer
        if (config := settings.torch_config("optimizer")) is None:
            optimizer = FlatAdamW(self.network, self.flat, settings.lr, settings.weight_decay, settings.max_grad_norm)
        else:
            optimizer = build_optimiser(config, self.network, settings.lr, settings.weight_decay)
        if (config := settings.torch_config("scheduler")) is None:
            return optimizer
        scheduler = build_scheduler(config, optimizer)
        # A ReduceLROnPlateau is given each member's own validation loss, so Lightning has no score to look up for it.
        schedule = {"scheduler": scheduler, "interval": settings.scheduler_interval, "reduce_on_plateau": False}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    @property
    def body(self) -> nn.Module:
        return self.network.body

    @property
    def head(self) -> Head:
        return self.network.head

    @property
    def input_names(self) -> list[str]:
        return ["past", *list(inspect.signature(self.body.forward).parameters)[1:]]

    @property
    def window_size(self) -> int:
        return self.settings.window * max(len(self.windows.names), 4 * self.settings.width)

    @property
    def at_once(self) -> int:
        """Whatever fits in memory in training also fits outside it."""
        return max(super().at_once, min(self.settings.micro_batch or 2**20, self.settings.batch_size))

    def claim_trainer_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Lightning honours them all, by running one batch at a time."""
        return dict(arguments)

    def why_not_fused(self) -> str | None:
        for hook in ("training_step", "configure_optimizers"):
            if getattr(type(self), hook) is not getattr(Neural, hook):
                return f"{type(self).__name__} has its own {hook}"
        return super().why_not_fused()

    def choose_execution_mode(self, device: torch.device, epochs: int, folds: int) -> str:
        # Compiling saves more on each update of a large network.
        settings = self.settings
        weight = max(settings.window * settings.width * settings.batch_size // 2**16, 1)
        updates = weight * epochs * folds * len(self.seeds) * self.updates_per_epoch
        mode = choose_execution_mode(device, settings.compile, updates)
        return "eager" if self.why_not_fused() else mode

    def make_network(self) -> BodyAndHead:
        body = self.make_body(len(self.windows.names), len(self.settings.horizons))
        return BodyAndHead(body, self.make_head(), self.atoms)

    def build(self) -> Tensor:
        settings, weights = self.settings, []
        for member in self.members:
            with seeded(member_seed(member, FIRST_WEIGHTS), self.train_device):
                network = self.make_network()
            weights.append(flat_weights(network))
        self._constants = {name: each.clone() for name, each in network.named_buffers() if name != "atoms"}
        if self._constants:
            with seeded(member_seed(self.members[0], ANOTHER_DRAW), self.train_device):
                self._require_constants(self.make_network(), "is random. Make it a parameter with requires_grad=False")
        self._adopt(network)
        self.patience = settings.patience
        nearness = 1 / self.labels.new_tensor(settings.horizons)
        self._horizon_weights = nearness / nearness.sum()

        first = torch.stack(weights)
        descent = torch.stack([first, torch.zeros_like(first), torch.zeros_like(first)], 1)
        self.host.put(descent=descent, updates=torch.zeros(len(first)), optimiser=empty_rows(len(first)))
        return first

    def _adopt(self, network: BodyAndHead) -> None:
        settings = self.settings
        for module in network.modules():
            if isinstance(module, Block):
                module.recompute = settings.recompute
            if isinstance(module, Fusible):
                module.fused = module.kernel in self.kernels
        self.network, self._graph_name = network.to(self.train_device), object()
        self.flat, self.run_body = FlatState(network, settings.sparsity, settings.averaging), network.body.__call__

    def kernel_checks(self) -> list[KernelCheck]:
        def run() -> None:
            with seeded(0, self.train_device):
                self.loss(self.batch(self.allocate_batch()[: self.settings.micro_batch]))

        own = [optimiser_check(self.flat.average[None], masked=True)] if "optimiser" in self.kernels else []
        return [*own, *layer_checks(self.network, run, self.bf16)]

    def unshare_network(self) -> None:
        self._adopt(self.make_network())

    def why_one_at_a_time(self) -> str | None:
        if shares_dropout_state(self.network):
            return "cuDNN has one state for the dropout of all recurrent layers"
        with seeded(0, self.train_device):
            other = {id(weights) for weights in self.make_network().parameters()}
        shared = any(id(weights) in other for weights in self.flat.parameters)
        return "make_body returns layers that it did not make" if shared else None

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Moving the model gives its weights new memory, which the graphs know nothing of."""
        self.graphs = None
        return super()._apply(*args, **kwargs)

    def load(self, weights: Tensor) -> None:
        # Lightning moves a model to the CPU after a fit. It must not be moved otherwise, even to where it is: a
        # recurrent layer would take new memory for its weights, and a captured graph would go on using the old.
        if next(self.network.parameters()).device != self.train_device:
            self.network.to(self.train_device)
        if self._loader is None or not self._loader.serves(self.network):
            self._loader = WeightLoader(self.network)
        if (size := len(self._loader.row)) != len(weights):
            raise InputError(
                f"this run saved {len(weights):,} weights, and its network now has {size:,}.\nRestore its code."
            )
        self._loader.load(weights)
        if self.network.training:
            self.network.eval()
        # Moving a module between devices makes new buffers.
        self.network.atoms = self.atoms

    @property
    def numbers_in_a_graph(self) -> int | None:
        """About how many numbers one window takes up in `network`, or None if its forecasts are not to be captured."""
        is_plain = type(self).predict is Neural.predict and not self.forecasts_by_date
        return self.window_size if is_plain else None

    def predictions(self, rows: Ints | Tensor) -> dict[str, Tensor]:
        if self.graphs and (numbers := self.numbers_in_a_graph):
            rows = torch.as_tensor(rows, device=self.train_device)
            with torch.no_grad(), self.autocast(training=False):
                in_a_graph = partial(self.graphs.call, self._graph_name, partial(Neural.predict, self))
                if found := predict_in_graphs(in_a_graph, rows, numbers):
                    return found
        return super().predictions(rows)

    def after_first_turn(self) -> None:
        self._require_constants(
            self.network, "changes in training. Use LayerNorm in place of BatchNorm, or write a plain LightningModule"
        )

    def _require_constants(self, network: nn.Module, fault: str) -> None:
        """Every fold uses the one network, so a buffer that learned would carry later bars into earlier tests."""
        for name, buffer in network.named_buffers():
            if name in self._constants and not torch.equal(buffer.cpu(), self._constants[name]):
                raise InputError(f"only parameters are kept for each fold, and the buffer {name} {fault}.")
