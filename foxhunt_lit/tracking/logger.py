"""Lightning's logger interface over a tracked run.

Lightning's own MLFlowLogger cuts long values short, and raises when a run is resumed with another device.
"""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger

from foxhunt_lit.tracking.outbox import Outbox


class CurveLogger(Logger):
    """Logs each epoch once, even if a resumed run trains it again."""

    def __init__(self, outbox: Outbox) -> None:
        super().__init__()
        self._outbox, self._logged = outbox, outbox.run.last_step("time/epoch")

    @property
    def name(self) -> str:
        return "mlflow"

    @property
    def version(self) -> str:
        return self._outbox.run.id

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if step is not None and step > self._logged:
            self._outbox.put(metrics, step)
            self._logged = step

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The whole config was logged when the run started."""
