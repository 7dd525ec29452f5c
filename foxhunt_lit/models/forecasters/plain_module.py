"""Any plain LightningModule as a forecaster. Each member is an instance of its own, in a plain `Trainer.fit`."""

import pickle
import re
from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from foxhunt_lit.datamodule.batches import RowLoader, sample_rows
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import InputError
from foxhunt_lit.models.forecasters.forecaster import Forecaster
from foxhunt_lit.models.forecasters.one_epoch import TrainedEpoch, fit_one_epoch
from foxhunt_lit.models.forecasters.point_forecast import PointForecast, evenly_spaced, residual_quantiles
from foxhunt_lit.models.forecasters.settings import BatchSize, Epoch, ForecastSettings
from foxhunt_lit.models.host_state import empty_rows, row_to_state, state_to_row
from foxhunt_lit.models.seeding import FIRST_WEIGHTS, NOISE, member_seed, seeded
from foxhunt_lit.models.wrapping import Wrapper
from foxhunt_lit.settings import Count
from foxhunt_lit.terminal import first_line

# These go to each member's own Trainer.
OF_A_MEMBER = (
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "accumulate_grad_batches",
    "limit_train_batches",
    "max_steps",
    "detect_anomaly",
)


class PlainModuleSettings(ForecastSettings):
    """The settings that a plain LightningModule has beside its own arguments.

    Args:
        steps_per_epoch: How many windows each member trains on in an epoch.
        batch_size: The windows in a batch.
        patience: A member stops after this many validations with no improvement. None never stops early.
    """

    steps_per_epoch: Epoch = 16384
    batch_size: BatchSize = 256
    patience: Count | None = 10


class PlainModule(Wrapper, Forecaster):
    """Trains each member of a plain LightningModule in a Trainer of its own, an epoch at a time."""

    settings: PlainModuleSettings
    network: PointForecast
    supplied = ("features", "window", "horizons", "batch_size")
    memory_advice = "Lower model.batch_size or model.window."

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.patience, self._rate = self.settings.patience, 0.0
        self._trainer_arguments: dict[str, Any] = {}
        self._stopped_itself: set[int] = set()

    def claim_trainer_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        self._trainer_arguments = {key: value for key, value in arguments.items() if key in OF_A_MEMBER}
        left = {key: value for key, value in arguments.items() if key not in OF_A_MEMBER}
        if batches := left.pop("fast_dev_run", None):
            self._trainer_arguments["limit_train_batches"], left["max_epochs"] = batches, 1
        return left

    def make_module(self, features: int, seed: int = 0) -> LightningModule:
        settings = self.settings
        sizes = (features, settings.window, len(settings.horizons), settings.batch_size)
        with seeded(seed):
            module: LightningModule = self.construct(dict(zip(self.supplied, sizes, strict=True)))
            if is_overridden("configure_model", module):
                module.configure_model()
        return module

    def features(self, data: WalkForward) -> WalkForward:
        data = super().features(data)
        if data.folds:
            self._check(len(data.feature_names))
        return data

    def _check(self, features: int) -> None:
        name, (first, second) = self.wrapped.__name__, (self.make_module(features) for _ in range(2))
        in_the_class = any(isinstance(each, nn.Module) for kind in self.wrapped.__mro__ for each in vars(kind).values())
        one, other = ({id(each) for each in module.state_dict(keep_vars=True).values()} for module in (first, second))
        if in_the_class or one & other:
            raise InputError(
                f"every {name} would share the same layers, so one fold's training would reach another's test.\n"
                "Make each layer inside __init__, and not as a default argument, a class attribute or a global."
            )
        shape, horizons = (3, self.settings.window, features), len(self.settings.horizons)
        contract = f"It is given [batch, window, feature], here {list(shape)}, and must return [batch, horizon]."
        try:
            with torch.no_grad(), seeded(0):
                output = first.eval()(torch.zeros(shape))
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            advice = "Its layers must be made in __init__ or configure_model."
            raise InputError(f"{name}.forward failed: {first_line(error)}\n{contract} {advice}") from error
        found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if found != [3, horizons] and (found, horizons) != ([3], 1):
            raise InputError(f"{name}.forward returns {found} where model.horizons needs {[3, horizons]}.\n{contract}")

    def make_network(self) -> PointForecast:
        return PointForecast(self.make_module(len(self.windows.names)), len(self.settings.horizons))

    def build(self) -> Tensor:
        self.network = self.make_network()
        with torch.no_grad(), seeded(0):
            # A lazy layer has no parameters until it has been called.
            self.network.eval()(torch.zeros(2, self.settings.window, len(self.windows.names)))
        self.host.put(checkpoint=empty_rows(len(self.members)))
        return empty_rows(len(self.members))

    def load(self, weights: Tensor) -> None:
        if (state := row_to_state(weights)) is not None:
            try:
                self.network.load_state_dict(state)
            except RuntimeError as error:
                raise InputError(
                    f"the saved weights do not fit {self.wrapped.__name__} as it now is.\nRestore its code."
                ) from error
        self.network.to(self.train_device).eval()

    def learn(self, member: int) -> None:
        if member in self._stopped_itself:
            return
        module, checkpoint = self._module_of(member)
        own, device, size = self.members[member], self.train_device, self.settings.batch_size
        loaders = RowLoader(self._rows_of(member).flatten(), size, self.batch), self._validation_batches(member)
        precision = "bf16-mixed" if self.bf16 else "32-true"
        arguments = self._trainer_arguments | {"max_epochs": self.epochs, "precision": precision}
        with seeded(member_seed(own, NOISE, self.epoch), device), self.autocast(training=False):
            epoch = fit_one_epoch(module, *loaders, device=device, checkpoint=checkpoint, arguments=arguments)
        self._keep_epoch(member, module, epoch, is_first=checkpoint is None)

    def _module_of(self, member: int) -> tuple[LightningModule, dict[str, Any] | None]:
        """A new instance, and the checkpoint from which it goes on, if there is one."""
        module = self.make_module(len(self.windows.names), member_seed(self.members[member], FIRST_WEIGHTS))
        checkpoint = row_to_state(self.host["checkpoint"][member])
        if checkpoint is None and (latest := row_to_state(self.host["weights"][member])):
            PointForecast(module, len(self.settings.horizons)).load_state_dict(latest)
        return module, checkpoint

    def _rows_of(self, member: int) -> Tensor:
        """The member's rows for this epoch: [batch, row]."""
        own, steps, size = self.members[member], self.settings.steps_per_epoch, self.settings.batch_size
        return sample_rows(self.training_bounds(own.fold), self.row_offset(member), -(-steps // size), size)

    def _validation_batches(self, member: int) -> RowLoader:
        rows = torch.as_tensor(self.labelled_rows("validation", self.members[member].fold), device=self.train_device)
        return RowLoader(rows, self.settings.batch_size, self.batch)

    def _keep_epoch(self, member: int, module: LightningModule, epoch: TrainedEpoch, is_first: bool) -> None:
        validation = evenly_spaced(self.labelled_rows("validation", self.members[member].fold))
        self._rate = epoch.learning_rate
        self.host.write("checkpoint", member, state_to_row(epoch.checkpoint))
        self._keep_weights(member, module.to(self.train_device).eval(), validation, check=is_first)
        for name, value in epoch.logged.items():
            self.record(f"module/{re.sub(r'[^A-Za-z0-9_/-]', '_', name)}", member, value)
        self.record("train/loss", member, epoch.loss)
        self.record("train/windows", member, epoch.batches * self.settings.batch_size)
        if epoch.stopped:
            self._stopped_itself.add(member)

    def _keep_weights(self, member: int, module: LightningModule, rows: Any, check: bool) -> None:
        trained = PointForecast(module, len(self.settings.horizons)).to(self.train_device)

        def means_of(network: nn.Module) -> Tensor:
            with seeded(0, self.train_device):
                return torch.cat(list(self.in_batches(lambda own: network(self.windows.past(own))["mean"], rows)))

        means = means_of(trained)
        trained.set_offsets(residual_quantiles((self.labels[rows] - means).double().cpu().numpy()))
        self.host.write("weights", member, state_to_row(trained.state_dict()))
        if not check:
            return
        advice = "Keep what it learns or draws at random in parameters and buffers."
        try:
            row_to_state(self.host["checkpoint"][member])
        except pickle.UnpicklingError as error:
            raise InputError(f"{self.wrapped.__name__} saves more than tensors and plain data.\n{advice}") from error
        self.load(self.host["weights"][member])
        if not torch.allclose(means_of(self.network), means, 1e-3, 1e-4, equal_nan=True):
            raise InputError(
                f"{self.wrapped.__name__} forecasts differently once it has been saved and loaded.\n{advice}"
            )

    def after_validation(self, member: int, loss: float) -> None:
        if member in self._stopped_itself:
            self.host["active"][member] = False

    @property
    def at_once(self) -> int:
        """How much memory the module takes is not known, but a few batches will fit when no gradient is kept."""
        return 4 * self.settings.batch_size

    def learning_rate(self) -> float:
        return self._rate

    def restart(self) -> None:
        super().restart()
        self.host["checkpoint"].zero_()
        self._stopped_itself.clear()
