"""The updates. Members share nothing, so groups of them take their updates on threads of their own."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.models.agents import replay
from foxhunt_lit.models.agents.dqn_cpu.batches import Observations, Sampler
from foxhunt_lit.models.agents.dqn_cpu.gradient import Gradient
from foxhunt_lit.models.agents.dqn_learner import Learner, PlainUpdates

# The samples of one update in a group. With fewer, the cost of each call dominates. With more, they leave the cache.
FEWEST_SAMPLES, MOST_SAMPLES = 1024, 8192
# A thread holds Python's lock for part of its time, so more than this would only wait for each other.
MOST_THREADS = 4


class ThreadedUpdates:
    """Stands in for `PlainUpdates`."""

    def __init__(
        self, market: MarketEnvironment, learner: Learner, memory: replay.Replay, adam: Callable[..., Tensor]
    ) -> None:
        self._observations, self._learner, self._replay = Observations(market), learner, memory
        self._step_down = PlainUpdates(market, learner, memory, lambda function: function, adam).step_down

    def run(
        self, state: AdamState, averaged: Tensor, numbers: Mapping[str, Tensor], uniforms: Tensor, normals: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        threads, groups = share_out(len(averaged), uniforms.shape[-1], torch.get_num_threads())
        jobs = [partial(self._run_group, group, state, averaged, numbers, uniforms) for group in groups]
        figures, norms = zip(*_on_threads(jobs, threads), strict=True)
        return list(torch.cat(figures, -1)), list(torch.cat(norms, -1))

    @torch.inference_mode()
    def _run_group(
        self, members: slice, state: AdamState, averaged: Tensor, numbers: Mapping[str, Tensor], uniforms: Tensor
    ) -> tuple[Tensor, Tensor]:
        state, averaged, size = AdamState(*(part[members] for part in state)), averaged[members], uniforms.shape[-1]
        numbers = {name: each[members] for name, each in numbers.items()}
        sampler = Sampler(self._observations, self._replay, members)
        gradient_of = Gradient(self._learner, state.weights, averaged, numbers["atoms"], size)
        figures, norms = [], []
        for uniform in uniforms[:, members]:
            batch = sampler.draw(uniform, numbers["correction"])
            gradient, error, own = gradient_of(batch)
            norms.append(self._step_down(state, averaged, gradient, numbers))
            replay.reprioritise(sampler.priorities, batch.rows, error, numbers["priority"])
            figures.append(own)
        return torch.stack(figures), torch.stack(norms)


def share_out(members: int, batch: int, cores: int) -> tuple[int, list[slice]]:
    """How many threads to use, and the groups of members that they take in turn."""
    most = max(min(cores, MOST_THREADS, members, members * batch // FEWEST_SAMPLES), 1)
    # Each thread gets the same number of cores, and no core is left over.
    threads = max(count for count in range(1, most + 1) if cores % count == 0)
    count = min(threads * -(-members * batch // (threads * MOST_SAMPLES)), members)
    return threads, [slice(*ends) for ends in pairwise(members * index // count for index in range(count + 1))]


def _on_threads(jobs: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """Runs the jobs on so many threads, which divide torch's own threads between them."""
    if threads == 1:
        return [job() for job in jobs]
    cores = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(cores // threads,)) as pool:
            return list(pool.map(lambda job: job(), jobs))
    finally:
        # Threads that start later take their number from the last call, whichever thread made it.
        torch.set_num_threads(cores)
