"""A plain LightningModule's steps without a Trainer, in a form that a CUDA graph can record."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import lightning
import torch
from lightning import LightningModule
from lightning.pytorch.core.optimizer import _configure_optimizers
from torch import Tensor

from foxhunt_lit.datamodule.batches import Batch
from foxhunt_lit.models.forecasters.one_epoch import TrainedEpoch, restore_module, state_beside_weights


class NeedsTrainer(Exception):
    """The module does something that only a Trainer can give it. The message continues "since it ..."."""


class _Unavailable:
    """Stands in for something that changes from step to step, which a graph would hold fixed."""

    _name: str

    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise NeedsTrainer(f"uses {self._name}")

    __getattr__ = __setattr__ = __bool__ = __eq__ = __hash__ = __index__ = __format__ = __lt__ = __gt__ = _refuse
    __mod__ = __add__ = __mul__ = __truediv__ = _refuse


class ModuleSteps:
    """Trains `module` for an epoch, from a checkpoint of `fit_one_epoch`'s or of its own."""

    def __init__(self, module: LightningModule, checkpoint: Mapping[str, Any] | None, bf16: bool) -> None:
        self.module, self._bf16, self._is_validating = module, bf16, False
        # Each figure is its last value, its weighted sum and its total weight. They change in place.
        self._figures: dict[str, Tensor] = {}
        self._logged: dict[str, tuple[str, bool]] = {}
        vars(module).update(_trainer=_Unavailable("its Trainer, epoch or step"), log=self._log, log_dict=self._log_dict)
        configured: Any = module.configure_optimizers()
        optimisers, schedulers, _ = _configure_optimizers(configured)
        if schedulers or len(optimisers) != 1:
            raise NeedsTrainer("has a scheduler, or not exactly one optimiser")
        self._optimiser = optimiser = optimisers[0]
        can_capture = "capturable" in optimiser.defaults or isinstance(optimiser, torch.optim.SGD)
        if not (can_capture and type(optimiser).__module__.startswith("torch.optim.")):
            raise NeedsTrainer(f"uses {type(optimiser).__name__}, which a graph cannot hold")
        state = optimiser.state_dict() if checkpoint is None else checkpoint["optimizer_states"][0]
        optimiser.load_state_dict(self._with_capturable(state, module.device.type == "cuda"))
        if checkpoint is not None:
            restore_module(module, checkpoint)

    def backward(self, batch: Batch) -> None:
        result = self._call(self.module.training_step, batch, _Unavailable("the batch's index"))
        loss = result.get("loss") if isinstance(result, Mapping) else result
        if not isinstance(loss, Tensor):
            raise NeedsTrainer("returns no loss")
        # Lightning clears the gradients here, after the step. They stay in place, since a graph may read them.
        self._optimiser.zero_grad(set_to_none=False)
        loss.backward()
        self._add("", loss, 1)

    def step(self, batch: Batch) -> None:
        self.backward(batch)
        self._optimiser.step()

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> None:
        """Runs the module's own `validation_step`, if it has one. No training may follow."""
        module, self._is_validating = self.module.eval(), True
        if type(module).validation_step is not LightningModule.validation_step:
            for index, batch in enumerate(batches):
                self._call(module.validation_step, batch, index)

    def finish(self) -> TrainedEpoch:
        """Hands the module back."""
        module = self.module
        module._trainer = None
        del vars(module)["log"], vars(module)["log_dict"]
        figures = dict(zip(self._figures, torch.stack(list(self._figures.values())).tolist(), strict=True))
        logged = {
            shown: figures[name][1] / figures[name][2] if is_mean else figures[name][0]
            for shown, (name, is_mean) in self._logged.items()
        }
        optimiser = self._with_capturable(self._optimiser.state_dict(), self._optimiser.defaults.get("capturable"))
        checkpoint = {"state_dict": module.state_dict(), "optimizer_states": [optimiser], "lr_schedulers": []}
        checkpoint |= {"pytorch-lightning_version": lightning.__version__, **state_beside_weights(module)}
        _, total, batches = figures[""]
        rate = float(self._optimiser.param_groups[0]["lr"])
        return TrainedEpoch(checkpoint, total / batches, round(batches), rate, logged, stopped=False)

    def _with_capturable(self, state: dict[str, Any], capturable: bool | None) -> dict[str, Any]:
        """A capturable optimiser keeps its count of steps on the GPU, and cannot be used on the CPU."""
        if "capturable" not in self._optimiser.defaults:
            return state
        return state | {"param_groups": [group | {"capturable": capturable} for group in state["param_groups"]]}

    def _call(self, step: Callable[..., Any], batch: Batch, index: object) -> Any:
        self._batch_size = len(batch[0])
        with torch.autocast(self.module.device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            return step(batch, index)

    def _log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        *,
        batch_size: int | None = None,
        sync_dist: bool = False,
    ) -> None:
        """Keeps what Lightning's `callback_metrics` would hold at the end of the epoch."""
        on_step = not self._is_validating if on_step is None else on_step
        on_epoch = self._is_validating if on_epoch is None else on_epoch
        if not isinstance(value, Tensor | float | int):
            raise NeedsTrainer(f"logs a {type(value).__name__}")
        self._add(key := f"{self._is_validating}/{name}", value, batch_size or self._batch_size)
        self._logged[name] = key, on_epoch
        if on_step and on_epoch:
            self._logged |= {f"{name}_step": (key, False), f"{name}_epoch": (key, True)}

    def _log_dict(self, values: Mapping[str, Any], *arguments: Any, **options: Any) -> None:
        for name, value in values.items():
            self._log(name, value, *arguments, **options)

    def _add(self, key: str, value: Tensor | float, weight: int) -> None:
        if key not in self._figures:
            self._figures[key] = torch.zeros(3, device=self.module.device)
        last, total, weights = self._figures[key]
        last.fill_(value.detach().reshape(()) if isinstance(value, Tensor) else value)
        total.add_(last, alpha=weight)
        weights.add_(weight)
