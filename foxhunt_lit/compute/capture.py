"""Making plain tensor functions fast on CUDA, from outside."""

import gc
import importlib.util
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from foxhunt_lit.errors import InputError
from foxhunt_lit.terminal import first_line

Phase = Callable[[], None]
Compile = Literal["auto"] | bool
# Compiling takes about 25 s and saves about 0.3 ms an update (docs/benchmarks.md).
UPDATES_WORTH_COMPILING = 80_000
# torch hands out this many streams of each priority, in turn.
STREAMS_IN_THE_POOL = 32

_streams_of_graphs: WeakKeyDictionary[torch.cuda.CUDAGraph, int] = WeakKeyDictionary()


def choose_execution_mode(device: torch.device, compile: Compile, updates: int) -> str:
    """How a fit of this many updates will run: eager, graphs, or compiled graphs."""
    if device.type != "cuda":
        return "eager"
    obstacle = why_not_compile(device)
    if compile is True and obstacle:
        raise InputError(f"model.compile=true cannot be honoured: {obstacle}.\nPass model.compile=auto.")
    pays = updates >= UPDATES_WORTH_COMPILING and not obstacle
    return "compiled graphs" if (pays if compile == "auto" else compile) else "graphs"


@cache
def why_not_compile(device: torch.device) -> str | None:
    """What stands in the way of torch.compile on a device, if anything."""
    if device.type == "cpu":
        try:
            with torch.no_grad():
                compiled(lambda numbers: numbers.sin() + 1)(torch.ones(64))
        # It needs a C++ compiler with OpenMP, and fails in that compiler's words.
        except Exception as error:
            return f"torch cannot compile for this CPU: {first_line(error)}"
        return None
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "Triton needs a card of compute capability 8.0 or later"
    return None


def compiled(function: Callable[..., Any], whole: bool = True) -> Callable[..., Any]:
    """torch keeps the code by function and shapes, so later models in this process reuse it."""
    # A sweep meets more shapes than torch's default of 8.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 256)
    return torch.compile(function, fullgraph=whole)


def capture(phases: Sequence[Phase], state: Sequence[Tensor]) -> list[Phase]:
    """Records each phase as a CUDA graph, and returns the functions that replay them.

    A phase must run once before it can be recorded. `state`, all that the phases change, is put back afterwards.
    """
    saved = [tensor.clone() for tensor in state]
    with torch.cuda.device(state[0].device):
        streams = unused_streams(len(phases))
        for stream, phase in zip(streams, phases, strict=True):
            run_on(stream, phase)
        torch.cuda.empty_cache()
        graphs = [record(stream, phase) for stream, phase in zip(streams, phases, strict=True)]
    for tensor, before in zip(state, saved, strict=True):
        tensor.copy_(before)
    return [graph.replay for graph in graphs]


def unused_streams(count: int, priority: int = 0) -> list[torch.cuda.Stream]:
    """Streams on which no graph that still exists was recorded or, once those run out, the least used ones.

    Matrix products keep a workspace for each stream. Two graphs of one stream must not run at the same time, and
    destroying either frees the workspace that the other uses.
    """
    uses = Counter(_streams_of_graphs.values())
    pool = [torch.cuda.Stream(priority=priority) for _ in range(STREAMS_IN_THE_POOL)]
    return sorted(pool, key=lambda stream: (uses[stream.cuda_stream], stream.cuda_stream))[:count]


def run_on(stream: torch.cuda.Stream, phase: Callable[[], object]) -> None:
    with side_by_side(stream) as aside, aside:
        phase()


def record(stream: torch.cuda.Stream, phase: Phase, pool: Any = None) -> torch.cuda.CUDAGraph:
    """Records a phase that has run on `stream` before. Unlike `torch.cuda.graph`, it lets other streams go on."""
    graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
    _streams_of_graphs[graph] = stream.cuda_stream
    with side_by_side(stream) as aside, aside:
        # Another thread may be waiting for a checkpoint's copy, which by default would spoil the recording.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        # So would the garbage collector, if it destroyed an old graph.
        gc.disable()
        try:
            phase()
        finally:
            if collects:
                gc.enable()
            graph.capture_end()
    return graph


def make_room_to_record(others_are_running: bool) -> None:
    """A graph cannot use the memory that torch has cached, so that is given back first.

    Giving it back waits for the whole GPU. While others are running, it is done only if memory is short.
    """
    free, total = torch.cuda.mem_get_info()
    if not others_are_running or 2 * free < total:
        torch.cuda.empty_cache()


class StreamGraph:
    """A phase as a CUDA graph with a stream and a random number generator of its own, so that several can run at once.

    The phase runs once before it is recorded. Replay it between `begin` and `end`.
    """

    def __init__(self, phase: Phase, device: torch.device, others_are_running: bool = False) -> None:
        with torch.cuda.device(device):
            (self.stream,), default = unused_streams(1), torch.cuda.default_generators[torch.cuda.current_device()]
            # A graph goes on drawing from whichever state the default generator had while it was recorded.
            shared, self._generator = default.graphsafe_get_state(), default.clone_state()
            default.graphsafe_set_state(self._generator)
            try:
                run_on(self.stream, phase)
                make_room_to_record(others_are_running)
                self._graph = record(self.stream, phase)
            finally:
                default.graphsafe_set_state(shared)

    def begin(self, seed: int | None = None) -> None:
        """Has its stream wait for the current one. Without a `seed`, its random numbers go on from the first run's."""
        if seed is not None:
            self._generator.manual_seed(seed)
        self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))

    def replay_on(self, argument: Tensor, values: Tensor, after_each: Phase = lambda: None) -> None:
        """Queues a replay for each of `values`, after copying it into `argument`, which the phase reads."""
        with torch.cuda.stream(self.stream):
            for value in values:
                argument.copy_(value)
                self._graph.replay()
                after_each()
        # The values were made on another stream, which could otherwise use their memory again too soon.
        values.record_stream(self.stream)

    def end(self) -> None:
        """Has the current stream wait for its replays."""
        torch.cuda.current_stream(self.stream.device).wait_stream(self.stream)


@contextmanager
def side_by_side(stream: torch.cuda.Stream | None) -> Iterator[AbstractContextManager[Any]]:
    """Gives a context in which work goes to `stream`, if there is one. The two streams meet again at the end."""
    if stream is None:
        yield nullcontext()
        return
    main = torch.cuda.current_stream(stream.device)
    stream.wait_stream(main)
    yield torch.cuda.stream(stream)
    main.wait_stream(stream)
