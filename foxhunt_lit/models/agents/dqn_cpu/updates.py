"""Members share nothing, so each takes all of an iteration's updates in one call, on whichever thread is free."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.compute.capture import Phase
from foxhunt_lit.compute.device import torch_threads
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.models.agents import exploring, replay
from foxhunt_lit.models.agents.dqn_cpu.batches import Features
from foxhunt_lit.models.agents.dqn_cpu.compiling import compiled
from foxhunt_lit.models.agents.dqn_cpu.gradient import FIGURES
from foxhunt_lit.models.agents.dqn_cpu.member import Numbers, run_updates
from foxhunt_lit.models.agents.dqn_cpu.network import layout_of
from foxhunt_lit.models.agents.dqn_learner import Learner


class ThreadedUpdates:
    """Stands in for `PlainUpdates`. It takes as many threads as torch has.

    While they run, torch is held to one thread, since its own would compete with them for the cores.
    """

    def __init__(self, market: MarketEnvironment, learner: Learner, memory: replay.Replay) -> None:
        self._market, self._replay, self.threads = market, memory, torch.get_num_threads()
        self._shared = layout_of(learner.network), _strides(learner), learner.double, replay.fan_of(memory.priorities)
        self._meanwhile: Phase | None = None

    def learn_beside(self, collect: Phase, learn: Phase) -> None:
        """`learn` must call `run` once. This thread collects while it would otherwise wait there for the others."""
        self._meanwhile = collect
        try:
            with torch_threads(1):
                learn()
        finally:
            self._meanwhile = None

    def run(
        self, state: AdamState, averaged: Tensor, numbers: Mapping[str, Tensor], uniforms: Tensor, normals: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        updates, members, _, batch = uniforms.shape
        market, memory = self._market, self._replay
        figures, norms = torch.zeros(members, updates, len(FIGURES)), torch.zeros(members, updates)
        raw, scaler = market.features.numpy(), _by_member(market.scaler.mean[:, 0], market.scaler.gain[:, 0])
        tables = memory.priorities, averaged, numbers["atoms"][..., 0], uniforms.transpose(0, 1).contiguous()
        arguments = zip(
            (Features(raw, mean, gain, len(market.holdings)) for mean, gain in scaler),
            map(replay.Transitions._make, _by_member(*memory.held)),
            map(AdamState._make, _by_member(*state)),
            map(Numbers._make, _by_member(*(numbers[name][:, 0] for name in Numbers._fields))),
            *(each.numpy() for each in (*tables, figures, norms)),
            strict=True,
        )
        self._run_each([(*self._shared, *own) for own in arguments])
        return list(figures.permute(1, 2, 0) / batch), list(norms.T)

    def _run_each(self, members: list[tuple[Any, ...]]) -> None:
        run = compiled(run_updates, *members[0])
        with torch_threads(1), ThreadPoolExecutor(self.threads) as pool:
            running = [pool.submit(run, *arguments) for arguments in members]
            if self._meanwhile:
                self._meanwhile()
            for each in running:
                each.result()


def _strides(learner: Learner) -> Any:
    """`outputs_of` is linear, so it is known from an action of all zeros and from a step in each part."""
    parts = len(learner.sizes)
    outputs = exploring.outputs_of(torch.eye(parts + 1)[None, :, :parts], learner.sizes, learner.flat)[0]
    return (outputs[:, :-1] - outputs[:, -1:]).numpy()


def _by_member(*tensors: Tensor) -> Iterator[tuple[Any, ...]]:
    """Each member's own rows, as arrays that share the tensors' memory."""
    return zip(*(each.numpy() for each in tensors), strict=True)
