"""Training several of a network's members at the same time on one GPU.

A small network's update is hundreds of short kernels in a row, which leave most of a GPU idle. So each member that is
training gets a replica of the network, with a CUDA graph on a stream of its own. A member takes the same steps, with
the same random numbers, as it would alone.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from foxhunt_lit.compute.capture import StreamGraph
from foxhunt_lit.compute.graph_cache import GraphCache
from foxhunt_lit.compute.interleaving import Task
from foxhunt_lit.models.forecasters.member_optimiser import MemberOptimiser
from foxhunt_lit.models.forecasters.network_training import NetworkTraining
from foxhunt_lit.models.forecasters.optimiser import FlatAdamW
from foxhunt_lit.models.seeding import NOISE, member_seed, seeded

# Beyond about this many streams, a GPU cannot start kernels any faster.
MOST_REPLICAS = 16
QUEUED_AT_ONCE = 32
# Replicas take at most this share of the free memory. Networks that would need more than `MOST_BYTES` between them
# are large enough to keep a GPU busy with few replicas.
SHARE_OF_FREE_MEMORY, MOST_BYTES = 0.4, 8 * 10**9


@dataclass(frozen=True)
class Replica:
    """A copy of the network, whose `graph` makes one update on the batch in `rows`."""

    activate: Callable[[int], None]
    """Puts a member's weights, optimiser state and scaling in place."""
    optimiser: MemberOptimiser
    rows: Tensor
    graph: StreamGraph

    def start(self, batches: Tensor) -> None:
        """Queues an update for each batch of rows."""
        self.graph.replay_on(self.rows, batches, self.optimiser.after_step)


def spare_memory(device: torch.device) -> float:
    """The bytes that further replicas may take."""
    free, _ = torch.cuda.mem_get_info(device)
    return min(SHARE_OF_FREE_MEMORY * free, MOST_BYTES)


def memory_check(device: torch.device) -> Callable[[], bool]:
    """Notes how much of the GPU's memory is spare now. The returned function says whether torch has kept within it."""
    most_bytes = torch.cuda.memory_reserved(device) + spare_memory(device)
    return lambda: torch.cuda.memory_reserved(device) <= most_bytes


def replica_count(members: int, bytes_each: int, device: torch.device) -> int:
    """How many members train at once, counting the one whose replica exists already."""
    return min(members, MOST_REPLICAS, 1 + int(spare_memory(device) // max(bytes_each, 1)))


def train_together(
    replicas: Sequence[Replica], members: Sequence[int], rows: Callable[[int], Tensor], seed: Callable[[int], int]
) -> Task:
    """Starts each member's updates on its `rows`, [batch, row], without waiting for the GPU.

    A stream's queue is limited, so the members are given a few updates each in turn. Otherwise the host would wait at
    one full queue while the other streams ran dry. A replica's state can be read after its graph's `end`.
    """
    waiting = []
    for replica, member in zip(replicas, members, strict=True):
        replica.activate(member)
        first, *others = rows(member).split(QUEUED_AT_ONCE)
        replica.graph.begin(seed(member))
        replica.start(first)
        waiting.append(others)
    for turn in zip(*waiting, strict=True):
        yield replicas[0].graph.stream
        for replica, batches in zip(replicas, turn, strict=True):
            replica.start(batches)


class ReplicatedTraining(NetworkTraining):
    """Where updates are CUDA graphs, it trains the members in blocks, with a replica for each member of a block."""

    uses_host_threads = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._replicas: list[Replica] = []

    @abstractmethod
    def unshare_network(self) -> None:
        """Replaces `network` and `flat` with new ones."""

    @abstractmethod
    def why_one_at_a_time(self) -> str | None:
        """What, if anything, the copies of its network would have to share."""

    def warm_up(self) -> None:
        self._replicas = []
        super().warm_up()
        if "graphs" not in self.execution_mode or not isinstance(self._member.optimiser, FlatAdamW):
            return
        obstacle = self.why_one_at_a_time() if len(self.members) > 1 else None
        torch.cuda.empty_cache()
        try:
            self.add_replicas(1 if obstacle else len(self.members))
        except torch.OutOfMemoryError:
            if not self._replicas:
                raise
            obstacle = "the GPU ran out of memory for more"
        if obstacle:
            reason = f"members train {len(self._replicas)} at a time, since {obstacle}"
            self.held_back_by = "; ".join(filter(None, [self.held_back_by, reason]))

    def warm_up_beside_others(self, graphs: GraphCache | None) -> None:
        """Gets ready to train at the same time as other models, which share `graphs`. It has no replicas yet."""
        self._replicas = []
        super().warm_up()
        self.graphs = graphs

    def add_replicas(self, wanted: int, others_are_running: bool = False) -> None:
        """Adds replicas until there are `wanted`, or as many as the memory allows."""
        device = self.train_device
        if not self._replicas:
            # The first is the model's own network, and shows how much memory each further one will take.
            before = torch.cuda.memory_reserved(device)
            self._replicas = [self._as_replica(self, others_are_running)]
            self._replica_bytes = torch.cuda.memory_reserved(device) - before + 2 * self.flat.descent.nbytes
            self._replica_bytes += self.labels.nbytes * (self.settings.label != "raw")
        for _ in range(replica_count(wanted - len(self._replicas) + 1, self._replica_bytes, device) - 1):
            self._replicas.append(self._as_replica(twin := self._twin(), others_are_running))
            # This would keep the twin alive, in a cycle, after its replica had been dropped.
            del twin._update

    def _twin(self) -> Self:
        """A shallow copy of the model, with its own network and its own copy of all that an update changes."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _modules=dict(self._modules), _buffers=dict(self._buffers), _replicas=[])
        twin._rows, twin.graphs = self._rows.clone(), None
        twin.unshare_member_tensors()
        with seeded(0, self.train_device):
            twin.unshare_network()
        twin._make_update()
        return twin

    def _as_replica(self, model: Self, others_are_running: bool) -> Replica:
        def activate(member: int) -> None:
            model.activate_member(member)
            # A callback that sets the learning rate reaches only the Trainer's optimiser.
            model._member.optimiser.param_groups[0]["lr"] = self.learning_rate()
            model._member.swap_in(member)

        with self.autocast(training=False):
            graph = StreamGraph(model._update, self.train_device, others_are_running)
        return Replica(activate, model._member, model._rows, graph)

    def release(self) -> None:
        self._replicas = []
        super().release()

    def advance(self, step: int) -> None:
        for _ in self.advancing(step):
            pass

    def advancing(self, step: int) -> Task:
        """The step of a block's first member trains them all."""
        if not (block := len(self._replicas)):
            super().advance(step)
        elif step % block == 0:
            members = (step + self.host["active"][step : step + block].nonzero()[:, 0]).tolist()
            with self.clock.timing("training"):
                yield from self._learn_together(members)

    def _learn_together(self, members: list[int]) -> Task:
        replicas, updates = self._replicas[: len(members)], self.updates_per_epoch
        yield from train_together(
            replicas,
            members,
            rows=lambda member: self._rows_of(member, updates),
            seed=lambda member: member_seed(self.members[member], NOISE, self.epoch),
        )
        for member, replica in zip(members, replicas, strict=True):
            yield replica.graph.stream
            replica.graph.end()
            self._totals[member, 2] += updates
            self._finish_turn(member, replica.optimiser)
