"""Speed-ups that are applied to an agent from outside, so that its own file holds only its algorithm."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.kernels.launching import dry_run
from foxhunt_lit.compute.kernels.verification import KernelCheck, Mismatch
from foxhunt_lit.models.optimiser_check import optimiser_check


def unmet_needs(algorithm: str, needs: Mapping[str, bool]) -> str | None:
    """Why an algorithm's kernels do not cover some settings, or None if they do."""
    unmet = [need for need, met in needs.items() if not met]
    return f"{algorithm}'s own kernels need {' and '.join(unmet)}" if unmet else None


def numbers_for_a_check(agent: Any) -> dict[str, torch.Tensor]:
    """The agent's settings, but with a step of a usual size. A tiny one could not be told from rounding."""
    steady = {"lr": 0.01, "weight_decay": 1.0, "max_grad_norm": 0.5, "pull": 0.005, "target_rate": 0.1}
    return agent.scheduled() | {name: torch.full_like(agent.updates, value) for name, value in steady.items()}


class FastPath:
    """Every packed agent has the optimiser's kernel. A subclass adds an `update` kernel for one algorithm."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.algorithm: Any = owner

    def kernels(self, settings: Any) -> tuple[tuple[str, ...], str | None]:
        """The kernels that cover these settings and, if there are others, why those do not."""
        return ("optimiser",), None

    def execution_mode(self, general: str, kernels: tuple[str, ...]) -> str:
        # An algorithm's own kernels leave nothing that is worth compiling.
        return general.removeprefix("compiled ") if "update" in kernels else general

    def apply(self, agent: Any) -> None:
        """Puts the kernels that were chosen in place of the agent's plain steps."""

    def rehearse(self, agent: Any) -> None:
        """Calls whatever launches the algorithm's own kernels. They do not run, so the agent is left as it was."""

    def update_check(self, agent: Any) -> KernelCheck:
        """The check of the algorithm's own kernels, which take the optimiser's step too."""
        raise NotImplementedError

    def checks(self, agent: Any) -> list[KernelCheck]:
        if "update" in agent.kernels:
            kernels, shape, compare = self.update_check(agent)

            def build_and_compare() -> None:
                self.precompile(agent)
                with torch.no_grad():
                    compare()

            # A subclass may change what the plain steps do, and its answer must not be taken for another's.
            own = KernelCheck(kernels, (shape, type(agent), type(agent.environment)), build_and_compare)
            return [own, KernelCheck(own.kernels, "random numbers", partial(_compare_streams, agent))]
        return [optimiser_check(agent.weights.detach(), masked=False)] if "optimiser" in agent.kernels else []

    def precompile(self, agent: Any) -> None:
        """Builds the algorithm's own kernels in parallel, ahead of their first launch."""
        if "update" in agent.kernels:
            with dry_run(), torch.no_grad(), agent.autocast(training=True):
                self.rehearse(agent)
            agent.take_means()


def _compare_streams(agent: Any) -> None:
    seeds, results = torch.arange(3, device=agent.train_device), []
    for module in (agent.streams, streams):
        key = module.derive(seeds, 7 * seeds, 1, 2)
        results.append((key, module.derive(key, seeds), module.uniform(key, 5, 300), module.permutation(key, 100)))
    if not all(torch.equal(*pair) for pair in zip(*results, strict=True)):
        raise Mismatch("a random number differs from the plain version's")
