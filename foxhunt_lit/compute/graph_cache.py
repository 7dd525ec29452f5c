"""Running small functions as CUDA graphs, each recorded when it is first called again with the same shape."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from foxhunt_lit.compute.capture import make_room_to_record, record, run_on, unused_streams
from foxhunt_lit.terminal import warn

Function = Callable[[Tensor], dict[str, Tensor]]
SYNC_WARNING = "called a synchronizing CUDA operation"


class _Recorded(NamedTuple):
    graph: torch.cuda.CUDAGraph
    argument: Tensor
    outputs: dict[str, Tensor]


class GraphCache:
    """Runs functions of one tensor as CUDA graphs, with a graph for each name and shape.

    A graph cannot hold a function that makes the host wait, as `item()` does. So a function is called as it is until
    one call has not waited. Any other tensors that it reads must stay alive, and only change in place.

    The graphs run one at a time, so they share their memory. Models that train at the same time may share one cache,
    if it is made with `others_are_running`.
    """

    def __init__(self, device: torch.device, others_are_running: bool = False) -> None:
        self._device, self._others_are_running, self._has_memory = device, others_are_running, True
        self._can_capture: dict[Hashable, bool] = {}
        self._graphs: dict[Hashable, _Recorded] = {}
        with torch.cuda.device(device):
            # The host waits for these graphs, so they go ahead of any training on other streams.
            (self._stream,) = unused_streams(1, priority=-1)
        self._pool = torch.cuda.graph_pool_handle()
        self._first_given: dict[Hashable, Function] = {}

    def call_first_given(self, name: Hashable, function: Function, argument: Tensor) -> dict[str, Tensor]:
        """For callers that share a graph. The first one's function is kept, so the tensors that it reads stay alive."""
        return self.call(name, self._first_given.setdefault(name, function), argument)

    def call(self, name: Hashable, function: Function, argument: Tensor) -> dict[str, Tensor]:
        if not self._has_memory:
            return function(argument)
        if not self._can_capture.get(key := (name, argument.shape)):
            with noting_waits() as waits:
                result = function(argument)
            self._can_capture[key] = not waits
            return result
        if key not in self._graphs:
            try:
                self._graphs[key] = self._record(function, argument.clone())
            except torch.OutOfMemoryError:
                warn("the GPU has too little memory to keep forecasts in graphs, so validation will be slower.")
                self._has_memory = False
                return function(argument)
        graph, given, outputs = self._graphs[key]
        given.copy_(argument)
        run_on(self._stream, graph.replay)
        return {name: values.clone() for name, values in outputs.items()}

    def _record(self, function: Function, argument: Tensor) -> _Recorded:
        outputs = dict[str, Tensor]()
        with torch.cuda.device(self._device):
            # This call makes the stream's workspaces, which a graph cannot do.
            run_on(self._stream, partial(function, argument))
            make_room_to_record(self._others_are_running)
            graph = record(self._stream, lambda: outputs.update(function(argument)), self._pool)
        return _Recorded(graph, argument, outputs)


@contextmanager
def noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Gives a list, which holds a warning afterwards for each time that the host waited for a GPU."""
    before, waits = torch.cuda.get_sync_debug_mode(), list[warnings.WarningMessage]()
    with warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        warnings.filterwarnings("always", SYNC_WARNING)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(before)
    for each in raised:
        if str(each.message).startswith(SYNC_WARNING):
            waits.append(each)
        else:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
