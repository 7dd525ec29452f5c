"""The sweeper behind `--multirun`. Hydra imports every plugin at every start, so the work is imported late."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class FoxhuntSweeper(Sweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from foxhunt_lit.tuning.grid import run_grid

        overrides = OverridesParser.create(config_loader=self._context.config_loader).parse_overrides(arguments)
        launcher = Plugins.instance().instantiate_launcher(self._context, self._task, self._config)
        run_grid(self._context, self._config, launcher, overrides)
