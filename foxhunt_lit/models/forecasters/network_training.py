"""Applies folds, seeds and speed-ups to a network from outside its `training_step`.

There are two ways to run the same updates. In the plain one Lightning runs each batch, and its hooks swap members in
and out. In the fused one a Lightning step is a member's whole epoch. On a GPU, replicas.py then makes each update a
CUDA graph, and trains several members at once.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from lightning.pytorch.core.optimizer import _configure_optimizers, _configure_schedulers_automatic_opt
from torch import Tensor

from foxhunt_lit.compute.capture import compiled
from foxhunt_lit.compute.optimiser import adam_kernel, adam_step
from foxhunt_lit.compute.rounded_weights import with_rounded_weights
from foxhunt_lit.datamodule.batches import Batch, DateSampler, sample_rows
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import InputError
from foxhunt_lit.models.forecasters.forecaster import Forecaster
from foxhunt_lit.models.forecasters.label_checks import fold_without_cross_sections
from foxhunt_lit.models.forecasters.member_optimiser import MemberOptimiser
from foxhunt_lit.models.forecasters.optimiser import FlatAdamW, FlatState
from foxhunt_lit.models.forecasters.settings import NeuralSettings
from foxhunt_lit.models.forecasters.turns import BATCH_HOOKS, Place, TurnLoader, Turns, why_batch_by_batch
from foxhunt_lit.models.interface import Validation
from foxhunt_lit.models.seeding import NOISE, member_seed, seeded


class NetworkTraining(Forecaster):
    settings: NeuralSettings
    flat: FlatState
    run_body: Callable[..., Tensor]

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.automatic_optimization = True
        self._turn: tuple[int, ExitStack] | None = None

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def after_first_turn(self) -> None:
        """Checks what only training can show."""

    @property
    def updates_per_epoch(self) -> int:
        return -(-self.settings.steps_per_epoch // self.settings.batch_size)

    def batches_are_dates(self, symbols: int) -> bool:
        return self.settings.batch_by == "date"

    @property
    def trains_by_date(self) -> bool:
        return self.batches_are_dates(len(self.windows.symbols))

    def date_inputs(self, rows: Tensor) -> tuple[Tensor, ...]:
        """What `network` reads for whole dates, [date, slot]. It gives an output for each slot, date after date."""
        return self.inputs(rows.flatten())

    def batch(self, rows: Tensor) -> Batch:
        """Dates are padded to one size, so that the shapes never change. The padding has labels of NaN."""
        if not self.trains_by_date:
            return super().batch(rows)
        rows = rows.view(self.settings.dates_per_batch, -1)
        filled = rows.where(rows >= 0, rows[:, :1])
        return *self.date_inputs(filled), self.labels[filled].where(rows[..., None] >= 0, torch.nan).flatten(0, 1)

    def features(self, data: WalkForward) -> WalkForward:
        data = super().features(data)
        if data.folds and self.batches_are_dates(len(data.history.symbols)):
            if self.settings.micro_batch is not None:
                raise InputError(
                    "model.micro_batch cannot split a batch of whole dates.\n"
                    "Set it to null, and save memory with model.recompute=true or a lower model.dates_per_batch."
                )
            if fold_without_cross_sections(data, "train") is not None:
                raise InputError(
                    "no two symbols share a time, so a batch of one date would be one window.\n"
                    "Bring several symbols with the same timestamps, or set model.batch_by=window."
                )
        return data

    def why_not_fused(self) -> str | None:
        if self.settings.torch_config("optimizer") is not None:
            return "model.optimizer is not the default"
        for hook in BATCH_HOOKS:
            if not getattr(type(self), hook).__module__.startswith(("foxhunt_lit.", "lightning.")):
                return f"{type(self).__name__} has its own {hook}"
        return None if self._trainer is None else why_batch_by_batch(self._trainer)

    def kernels_for_settings(self) -> tuple[tuple[str, ...], str | None]:
        reason = self.why_not_fused()
        covered = ("optimiser",) if self.settings.torch_config("optimizer") is None else ()
        return covered, reason and f"no CUDA graph is used, since {reason}"

    def setup(self, stage: str) -> None:
        self.end_turn()
        self.automatic_optimization = True
        super().setup(stage)

    def on_fit_start(self) -> None:
        wanted = self.fuses_on_the_cpu or self.train_device.type == "cuda"
        self.automatic_optimization = not wanted or self.why_not_fused() is not None

    def allocate_batch(self) -> Tensor:
        """Works out which rows each fold draws from, and returns the tensor that holds an update's rows."""
        folds, size = range(len(self.data.folds)), self.settings.batch_size
        self._train_bounds, self._dates = [self.training_bounds(fold) for fold in folds], list[DateSampler]()
        if self.trains_by_date:
            by_fold = (torch.as_tensor(self.labelled_rows("train", fold), device=self.train_device) for fold in folds)
            self._dates = [DateSampler(rows, self.windows.date(rows)) for rows in by_fold]
            size = self.settings.dates_per_batch * max(each.widest for each in self._dates)
        self._rows = self._train_bounds[0].new_zeros(size)
        return self._rows

    def warm_up(self) -> None:
        self.allocate_batch()
        self._totals, self._drawn = torch.zeros(len(self.members), 3, dtype=torch.float64), dict[int, Tensor]()
        self.graphs = self.new_graphs()
        self._make_update()

    def _make_update(self) -> None:
        if self._trainer is not None and self._trainer.lightning_module is self:
            optimisers, schedulers = self.trainer.optimizers, self.trainer.lr_scheduler_configs
        else:
            optimisers, unparsed, monitor = _configure_optimizers(self.configure_optimizers())
            schedulers = _configure_schedulers_automatic_opt(unparsed, monitor)
        if len(optimisers) != 1:
            raise InputError("a Neural has one optimiser.\nFor several, write a plain LightningModule.")
        self._member = MemberOptimiser(self.host, self.flat, optimisers[0], schedulers, self.settings.max_grad_norm)
        self._update: Callable[[], None] = self._plain_update
        self.network.train()
        if isinstance(optimiser := optimisers[0], FlatAdamW):
            fused = self.execution_mode == "compiled graphs"
            optimiser.adam_step = (
                adam_kernel() if "optimiser" in self.kernels else compiled(adam_step) if fused else adam_step
            )
            if fused:
                self.run_body = compiled(self.network.get_submodule("body").forward, whole=False)
            elif self.execution_mode == "graphs" and self.bf16 and not self.settings.recompute:
                self.run_body = with_rounded_weights(self.network.get_submodule("body"))
            if self.why_not_fused() is None:
                self._update = partial(self._fused_update, optimiser)

    def learning_rate(self) -> float:
        return self._member.optimiser.param_groups[0]["lr"] if hasattr(self, "_member") else self.settings.lr

    def restart(self) -> None:
        super().restart()
        self.host["optimiser"].zero_()

    def release(self) -> None:
        self.end_turn()
        self._update, self.graphs = self._plain_update, None
        if self.is_prepared:
            self.run_body = self.network.get_submodule("body").__call__
        super().release()

    # Turns, in either way of running.

    def _rows_of(self, member: int, batches: int) -> Tensor:
        """The member's rows for this epoch: [batch, row]."""
        fold, dates, offset = self.members[member].fold, self.settings.dates_per_batch, self.row_offset(member)
        if self._dates:
            return self._dates[fold].sample(offset, batches, dates, len(self._rows) // dates)
        return sample_rows(self._train_bounds[fold], offset, batches, self.settings.batch_size)

    def _windows_in_batch(self, member: int) -> float:
        """On average, since dates differ in their numbers of symbols."""
        if self._dates:
            return self.settings.dates_per_batch * self._dates[self.members[member].fold].mean_size
        return self.settings.batch_size

    def _begin_turn(self, member: int, first_batch: int = 0) -> None:
        self.end_turn()
        self.activate_member(member)
        self._member.swap_in(member)
        self.network.train()
        purpose = (NOISE, self.epoch, first_batch) if first_batch else (NOISE, self.epoch)
        (random := ExitStack()).enter_context(seeded(member_seed(self.members[member], *purpose), self.train_device))
        self._turn = member, random

    def end_turn(self) -> None:
        """Moves the state of the member that is training, if there is one, back to the host."""
        if self._turn is None:
            return
        (member, random), self._turn = self._turn, None
        random.close()
        self._finish_turn(member, self._member)

    def _finish_turn(self, member: int, optimiser: MemberOptimiser) -> None:
        is_first = member == 0 and not self.host["updates"][member]
        healthy = self._copy_to_the_host(member, optimiser)
        self.trained_since_validation.add(member)
        if is_first:
            self.after_first_turn()
        if not healthy:
            self.stop_non_finite(member)

    def _copy_to_the_host(self, member: int, optimiser: MemberOptimiser) -> bool:
        totals, healthy = optimiser.save(member)
        self._totals[member, :2] += totals
        return healthy

    def unvalidated_members(self) -> list[int]:
        return sorted(self.trained_since_validation | ({self._turn[0]} if self._turn else set()))

    def before_saving(self) -> None:
        """A checkpoint may be saved in the middle of a turn, which then goes on."""
        if self._turn is None:
            super().before_saving()
        else:
            self._copy_to_the_host(self._turn[0], self._member)

    def validate(self, keep_best: bool) -> Validation:
        self.end_turn()
        return super().validate(keep_best)

    def after_validation(self, member: int, loss: float) -> None:
        self._member.after_validation(member, loss)

    def take_means(self) -> tuple[dict[str, Tensor], Tensor]:
        self.end_turn()
        for member, (loss, norm, batches) in enumerate(self._totals.tolist()):
            if batches:
                updates = batches / (self.trainer.accumulate_grad_batches if self._is_run_by_lightning else 1)
                self.record("train/loss", member, loss / updates)
                self.record("train/gradient_norm", member, norm / updates)
                self.record("train/windows", member, round(batches * self._windows_in_batch(member)))
                self._member.after_epoch(member)
        self._totals, self._drawn = torch.zeros(self._totals.shape, dtype=torch.float64), {}
        return super().take_means()

    # The fused way, which an ensemble uses too.

    def learn(self, member: int) -> None:
        self._begin_turn(member)
        with self.autocast(training=False):
            for rows in self._rows_of(member, self.updates_per_epoch):
                self._rows.copy_(rows)
                self._update()
                self._member.after_step()
        self._totals[member, 2] += self.updates_per_epoch
        self.end_turn()

    def _fused_update(self, optimiser: FlatAdamW) -> None:
        for index, rows in enumerate(self._rows.split(self.settings.micro_batch or len(self._rows))):
            loss = self.loss(self.batch(rows)) * (len(rows) / len(self._rows))
            optimiser.add_gradients(torch.autograd.grad(loss, optimiser.learning, materialize_grads=True), index > 0)
            self.flat.totals[0] += loss.detach()
        optimiser.apply_gradients()

    def _plain_update(self) -> None:
        self._member.optimiser.zero_grad()
        result = self.training_step(self.batch(self._rows), 0)
        self.on_before_backward(loss := result["loss"] if isinstance(result, dict) else result)
        loss.backward()
        self._member.before_step()
        self._member.optimiser.step()

    # The plain way.

    @property
    def _is_run_by_lightning(self) -> bool:
        return self._trainer is not None and self._trainer.lightning_module is self and self.automatic_optimization

    def train_dataloader(self) -> Any:
        if not self._is_run_by_lightning:
            return super().train_dataloader()
        self._turns, loop = Turns.of(self.trainer, len(self.members), self.updates_per_epoch), self.trainer.fit_loop
        return TurnLoader(self._turns, self._batch_at, lambda: loop.batch_idx + 1)

    def _batch_at(self, place: Place) -> Batch | None:
        """The member is swapped in as its batch is made, so that every hook of that batch sees its weights."""
        member, number, starts_a_turn = place
        if self.trainer.num_training_batches < len(self._turns):
            # Each epoch is cut short, so the next one goes on with the members that it did not reach.
            member += self.epoch * (int(self.trainer.num_training_batches) // self._turns.length)
            member %= len(self.members)
        if starts_a_turn:
            self.end_turn()
        if not self.host["active"][member]:
            return None
        if self._turn is None:
            self._begin_turn(member, number)
        if member not in self._drawn:
            self._drawn[member] = self._rows_of(member, self._turns.batches)
        self._totals[member, 2] += 1
        return self.batch(self._drawn[member][number])

    def on_before_backward(self, loss: Tensor) -> None:
        self.flat.totals[0] += loss.detach()

    def configure_gradient_clipping(self, *args: Any, **kwargs: Any) -> None:
        super().configure_gradient_clipping(*args, **kwargs)
        self._member.before_step()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        with self.clock.timing("training"):
            super().optimizer_step(*args, **kwargs)
            self._member.after_step()

    def lr_scheduler_step(self, *args: Any, **kwargs: Any) -> None:
        """Each member's scheduler steps with that member's own updates and epochs, and not with the Trainer's."""
