"""Whether a plain LightningModule's training step can be recorded once and then replayed.

A CUDA graph repeats a step's kernels and none of its Python. So the step must launch the same kernels every time, never
make the host wait, and change nothing but tensors on the GPU. A module that may do otherwise is left to Lightning.
"""

import pickle
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from foxhunt_lit.datamodule.batches import Batch
from foxhunt_lit.models.forecasters.module_steps import ModuleSteps, NeedsTrainer

STEPS = {"forward", "training_step", "validation_step", "test_step", "predict_step", "configure_optimizers"}
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
LIBRARIES = ("torch", "lightning", "foxhunt_lit")
# Python's state is followed this far down, and through this many items of each container.
DEPTH, ITEMS = 4, 256


def own_hooks(kind: type) -> list[str]:
    """The methods of a LightningModule that a class outside this package overrides."""
    own = [each for each in kind.__mro__ if each not in LightningModule.__mro__]
    names = {name for each in own if not each.__module__.startswith("foxhunt_lit.") for name in vars(each)}
    return sorted(name for name in names if not name.startswith("_") and hasattr(LightningModule, name))


def shares_dropout_state(network: nn.Module) -> bool:
    """cuDNN has one state for the dropout of all recurrent layers, so two such networks cannot train at once."""
    return any(isinstance(each, nn.RNNBase) and each.dropout and each.num_layers > 1 for each in network.modules())


def require_repeatable(steps: ModuleSteps, batches: Sequence[Batch]) -> None:
    """Trains on the batches, and raises `NeedsTrainer` if a graph of one step could train otherwise."""
    module = steps.module
    if hooks := [name for name in own_hooks(type(module)) if name not in STEPS]:
        raise NeedsTrainer(f"has its own {hooks[0]}")
    if not module.automatic_optimization:
        raise NeedsTrainer("uses manual optimisation")
    if shares_dropout_state(module):
        raise NeedsTrainer("has a recurrent layer with its own dropout")
    before, traces = list(_python_state(module)), []
    steps.step(batches[0])
    for batch in batches[1:]:
        with _Trace(module.device) as trace:
            steps.backward(batch)
        traces.append(trace.calls)
    after = list(_python_state(module))
    if len(before) != len(after) or not all(map(_is_unchanged, before, after)):
        raise NeedsTrainer("changes a Python object in each step, or draws random numbers on the host")
    if any(each != traces[0] for each in traces):
        raise NeedsTrainer("does not do the same in every step")


class _Trace(TorchDispatchMode):
    """Lists each tensor operation with its arguments, and refuses one that involves the host."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device, self.calls = device, list[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # Attention returns its seed on the host beside its result, and takes a view of that for the backward pass.
        devices = {each.device for each in tree_leaves(result) if isinstance(each, Tensor) and not func.is_view}
        if torch.Tag.data_dependent_output in func.tags or (devices and self._device not in devices):
            raise NeedsTrainer(f"reads a tensor on the host, in {func.overloadpacket.__name__}")
        if func.namespace != "profiler":
            self.calls.append(repr((func, tree_map_only(Tensor, lambda each: each.shape, (args, kwargs)))))
        return result


def _python_state(module: nn.Module) -> Iterator[object]:
    """The host's generators, and what can be reached from the layers, the user's classes and their globals."""
    yield pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
    kinds = dict.fromkeys(kind for layer in module.modules() for kind in type(layer).__mro__[:-1])
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in LIBRARIES]
    files = [file for kind in own if (file := sys.modules.get(kind.__module__))]
    for owner in (*module.modules(), *own, *files):
        for name, value in list(vars(owner).items()):
            if not name.startswith("__"):
                yield from _reachable(value, DEPTH)


def _reachable(value: Any, depth: int) -> Iterator[object]:
    yield pickle.dumps(value) if isinstance(value, GENERATORS) else value
    if not depth or isinstance(value, Tensor | nn.Module | ModuleType | FunctionType | MethodType | type | str | bytes):
        return
    inner: Iterable[Any] = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, Mapping | list | tuple | set):
        yield len(value)
        inner = value.values() if isinstance(value, Mapping) else value
    for each in islice(inner, ITEMS):
        yield from _reachable(each, depth - 1)


def _is_unchanged(before: object, after: object) -> bool:
    return before is after or (type(before) is type(after) and type(before) in (bytes, int) and before == after)
