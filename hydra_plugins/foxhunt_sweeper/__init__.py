"""The sweeper behind `--multirun`. Hydra imports every plugin at every start, so the work is imported late."""

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class FoxhuntSweeper(Sweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from foxhunt_lit.experiment.startup import importing

        with importing():
            from foxhunt_lit.tuning.multirun import Multirun
            from foxhunt_lit.tuning.sweeper import sweep

        sweep(Multirun(self._context, self._config), self._task, arguments)
