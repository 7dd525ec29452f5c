"""Making plain tensor functions fast on CUDA, from outside."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Phase = Callable[[], None]


def why_not_compile(device: torch.device) -> str | None:
    """What stands in the way of torch.compile on a card, if anything."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "Triton needs a card of compute capability 8.0 or later"
    return None


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch keeps the code by function and shapes, so later models in this process reuse it."""
    # A sweep meets more shapes than torch's default of 8.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 256)
    return torch.compile(function, fullgraph=True)


def capture(phases: Sequence[Phase], state: Sequence[Tensor]) -> list[Phase]:
    """Records each phase as a CUDA graph, and returns the functions that replay them.

    A phase must run once before it can be recorded. `state`, all that the phases change, is put back afterwards.
    """
    saved = [tensor.clone() for tensor in state]
    with torch.cuda.device(state[0].device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for phase in phases:
                phase()
        torch.cuda.current_stream().wait_stream(stream)
        graphs = [torch.cuda.CUDAGraph() for _ in phases]
        for graph, phase in zip(graphs, phases, strict=True):
            with torch.cuda.graph(graph, stream=stream):
                phase()
    for tensor, before in zip(state, saved, strict=True):
        tensor.copy_(before)
    return [graph.replay for graph in graphs]
