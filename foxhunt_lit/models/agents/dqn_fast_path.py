"""When DQN's updates can run as Triton kernels or on a CPU's fast path, and how those are put in place and checked."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.kernels.verification import KernelCheck, Noise, require_near, tolerance
from foxhunt_lit.compute.network import MLP
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.settings import Market
from foxhunt_lit.models.agents import replay
from foxhunt_lit.models.agents.dqn_learner import Learner, PlainUpdates
from foxhunt_lit.models.agents.fast_path import FastPath, numbers_for_a_check, unmet_needs
from foxhunt_lit.models.agents.qnetwork import QNetwork
from foxhunt_lit.models.optimiser_check import compare_steps

if TYPE_CHECKING:
    from foxhunt_lit.models.agents.dqn_cpu.updates import ThreadedUpdates

# Within these, one sample's outputs and two levels of the replay's tree fit in registers.
KERNEL_ATOMS, KERNEL_TARGETS, KERNEL_REPLAY = 128, 25, 2_000_000


class DQNFastPath(FastPath):
    def kernels(self, settings: Any) -> tuple[tuple[str, ...], str | None]:
        shared, _ = super().kernels(settings)
        remembered = settings.replay_size + settings.environments * settings.rollout_steps
        needs = {
            "the market as its environment": settings.environment is None,
            "model.reward=net": settings.reward == "net",
            "model.head=branching or target": settings.head != "flat",
            "model.noisy=false": not settings.noisy,
            "model.regime_heads=false": not settings.regime_heads,
            "model.hindsight=0": not settings.hindsight,
            f"2 to {KERNEL_ATOMS} model.atoms": 2 <= settings.atoms <= KERNEL_ATOMS,
            f"a replay and a rollout of at most {KERNEL_REPLAY:,} steps": remembered <= KERNEL_REPLAY,
            f"at most {KERNEL_TARGETS} market.targets": len((settings.market or Market()).targets) <= KERNEL_TARGETS,
        }
        return (shared, reason) if (reason := unmet_needs("DQN", needs)) else ((*shared, "update"), None)

    def apply(self, agent: Any) -> None:
        if "update" in agent.kernels:
            from foxhunt_lit.models.agents.dqn_kernels import KernelUpdates

            agent.updater = KernelUpdates(
                agent.market, agent.learner, agent.replay, agent.settings.batch_size, agent.bf16
            )
        elif _suits_the_cpu_path(agent):
            from foxhunt_lit.models.agents.dqn_cpu.updates import ThreadedUpdates

            agent.updater = ThreadedUpdates(agent.market, agent.learner, agent.replay)
            agent.explorer = torch.inference_mode()(Learner.explore)

    def precompile(self, agent: Any) -> None:
        super().precompile(agent)
        if _is_threaded(agent.updater):
            # A run of no updates compiles the kernel, and changes nothing.
            no_draws = torch.empty(0, len(agent.members), replay.LEVELS, agent.settings.batch_size)
            agent.updater.run(agent.adam_state, agent.averaged, agent.scheduled(), no_draws, no_draws)

    def rehearse(self, agent: Any) -> None:
        # One update launches every kernel.
        agent.run_updates(1)

    def update_check(self, agent: Any) -> KernelCheck:
        shape = agent.updater.shape, agent.updater.layers, len(agent.members)
        return KernelCheck(("update",), shape, partial(_compare_updates, agent))


def updates_to_collect_beside(agent: Any) -> "ThreadedUpdates | None":
    """The agent's updater, if it has threads and no subclass may have made collecting and learning share state."""
    if not (agent.overlaps and _is_threaded(agent.updater) and agent.updater.threads > 1):
        return None
    steps = ("collect", "learn", "run_updates")
    unchanged = all(getattr(type(agent), step) is getattr(agent.fast_path.algorithm, step) for step in steps)
    return agent.updater if unchanged else None


def _is_threaded(updater: Any) -> bool:
    """Whether it is a `ThreadedUpdates`. Importing that class to ask would import Numba."""
    return hasattr(updater, "learn_beside")


def _suits_the_cpu_path(agent: Any) -> bool:
    if not agent.settings.kernels or agent.train_device.type != "cpu" or agent.execution_mode != "eager" or agent.bf16:
        return False
    network = agent.learner.network
    # It mirrors these classes, so it would ignore whatever a subclass of one had changed.
    parts = agent.updater, agent.learner, network, network.trunk, agent.replay, agent.environment
    mirrored = tuple(map(type, parts)) == (PlainUpdates, Learner, QNetwork, MLP, replay.Replay, MarketEnvironment)
    plain_layers = network.trunk.activation == "relu" and not network.noisy and network.regime_column is None
    return mirrored and agent.explorer is Learner.explore and plain_layers and network.atoms > 1


def favour_a_target(network: QNetwork, weights: torch.Tensor) -> None:
    """Makes one target clearly the best, so that rounding cannot change which one a sample learns from."""
    first = network.trunk.size + network.head.pieces[0] + (network.dueling + network.branches[0] // 2) * network.atoms
    weights[:, first : first + network.atoms] += torch.linspace(-4, 4, network.atoms, device=weights.device)


def _compare_updates(agent: Any) -> None:
    kernels, network, noise = agent.updater, agent.learner.network, Noise(agent.train_device)
    plain = PlainUpdates(agent.environment, agent.learner, agent.replay, lambda function: function)
    numbers = numbers_for_a_check(agent)
    # Untrained heads are all alike, and so are the priorities of a new replay. Neither would show a fault.
    weights, averaged = (agent.weights.detach() + noise.like(agent.weights, agent.settings.width) for _ in range(2))
    for own in (weights, averaged):
        favour_a_target(network, own)
    priorities = agent.replay.priorities * noise.like(agent.replay.priorities).exp()
    uniform = streams.uniform(agent.random_key(), replay.LEVELS, agent.settings.batch_size).float()

    new_priorities, figures, share = priorities.clone(), kernels.no_figures(), tolerance(agent.bf16)
    found = kernels.gradient(weights, averaged, new_priorities, numbers, uniform, figures)
    wanted, rows, error, wanted_figures = plain.gradient(
        weights, averaged, priorities, numbers, uniform, uniform[..., :1]
    )
    replay.reprioritise(priorities, rows, error, numbers["priority"])
    require_near("the gradient", found, wanted, share, [*network.trunk.pieces, *network.head.pieces])
    require_near("the priorities", new_priorities.gather(1, rows), priorities.gather(1, rows), share)
    require_near("the loss", figures.mean(1), wanted_figures.T, share)

    def step_with(updater: Any) -> Callable[..., Any]:
        def step(state: Any, gradient: torch.Tensor) -> Any:
            own = averaged.clone()
            return updater.step_down(state, own, gradient, numbers), own - averaged

        return step

    compare_steps(step_with(kernels), step_with(plain), weights)
