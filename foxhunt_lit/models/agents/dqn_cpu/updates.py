"""The updates. Members share nothing, so groups of them take their updates on threads of their own."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.compute.capture import Phase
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
        self,
        market: MarketEnvironment,
        learner: Learner,
        memory: replay.Replay,
        batch: int,
        adam: Callable[..., Tensor],
    ) -> None:
        self._observations, self._learner, self._replay = Observations(market), learner, memory
        self._step_down = PlainUpdates(market, learner, memory, lambda function: function, adam).step_down
        self.threads, self._groups = share_out(len(market.members), batch, torch.get_num_threads())
        self._cores_each = torch.get_num_threads() // self.threads
        self._meanwhile: Phase | None = None

    def learn_beside(self, collect: Phase, learn: Phase) -> None:
        """`learn` must call `run` once. This thread collects while it would otherwise wait there for the others."""
        self._meanwhile = collect
        try:
            with self._sharing_cores():
                learn()
        finally:
            self._meanwhile = None

    def run(
        self, state: AdamState, averaged: Tensor, numbers: Mapping[str, Tensor], uniforms: Tensor, normals: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        results = self._for_each_group(partial(self._run_group, state, averaged, numbers, uniforms))
        figures, norms = zip(*results, strict=True)
        return list(torch.cat(figures, -1)), list(torch.cat(norms, -1))

    def _for_each_group(self, job: Callable[[slice], tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        if self.threads == 1:
            return list(map(job, self._groups))
        pool = ThreadPoolExecutor(self.threads, initializer=torch.set_num_threads, initargs=(self._cores_each,))
        with self._sharing_cores(), pool:
            results = pool.map(job, self._groups)
            if self._meanwhile:
                self._meanwhile()
            return list(results)

    @contextmanager
    def _sharing_cores(self) -> Iterator[None]:
        """Limits torch to one thread's share of the cores, since its spare threads spin for a while after each job."""
        before = torch.get_num_threads()
        torch.set_num_threads(self._cores_each)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    @torch.inference_mode()
    def _run_group(
        self, state: AdamState, averaged: Tensor, numbers: Mapping[str, Tensor], uniforms: Tensor, members: slice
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
