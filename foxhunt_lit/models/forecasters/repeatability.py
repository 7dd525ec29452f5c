"""Whether a plain LightningModule's training step can be recorded once and then replayed.

A CUDA graph repeats a step's kernels and none of its Python. So the step must launch the same kernels every time, never
make the host wait, and change nothing but tensors on the GPU. A module that may do otherwise is left to Lightning.
"""

import io
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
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
OF_A_LAYER = ("_parameters", "_buffers")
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


def require_repeatable(steps: ModuleSteps, batches: Sequence[Batch], validation: Iterable[Batch]) -> None:
    """Trains and validates, and raises `NeedsTrainer` if a graph of one step could train otherwise."""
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
    # A branch on a score could reach for the Trainer in some later epoch.
    with _Trace(module.device):
        steps.validate(validation)
    for (name, old), (other, new) in zip_longest(before, _python_state(module), fillvalue=("an attribute", None)):
        if name != other or not _is_unchanged(old, new):
            raise NeedsTrainer(f"changes {other} in its steps")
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


def _python_state(module: nn.Module) -> Iterator[tuple[str, object]]:
    """The host's generators, and what can be reached from the layers, the user's classes and their globals, by name."""
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    yield "a random number generator on the host", pickle.dumps(generators)
    kinds = dict.fromkeys(kind for layer in module.modules() for kind in type(layer).__mro__[:-1])
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in LIBRARIES]
    files = [file for kind in own if (file := sys.modules.get(kind.__module__))]
    for owner in (*module.modules(), *own, *files):
        for name, value in list(vars(owner).items()):
            if not name.startswith("__") and name != "training":
                shown = "a parameter or a buffer, other than in place," if name in OF_A_LAYER else f"`{name}`"
                yield from ((shown, each) for each in _reachable(value, DEPTH))


def _reachable(value: Any, depth: int) -> Iterator[object]:
    yield value
    if isinstance(value, Tensor):
        # Assigning to `data` keeps the tensor and swaps its memory.
        yield value.untyped_storage()
    elif isinstance(value, GENERATORS):
        yield pickle.dumps(value)
    elif isinstance(value, np.ndarray):
        yield value.flat[: ITEMS**2].tobytes()
    elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        # An iterator's state cannot be read, so it counts as changed.
        yield object()
    elif depth and not isinstance(value, nn.Module | ModuleType | FunctionType | MethodType | type | str | bytes):
        inner: Iterable[Any] = list(getattr(value, "__dict__", {}).values())
        if isinstance(value, Mapping | list | tuple | set | deque):
            yield len(value)
            inner = value.values() if isinstance(value, Mapping) else value
        for each in islice(inner, ITEMS):
            yield from _reachable(each, depth - 1)


def _is_unchanged(before: object, after: object) -> bool:
    return before is after or (type(before) is type(after) and type(before) in (bytes, int) and before == after)
