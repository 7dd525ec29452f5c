"""Launches kernels, and compiles several in parallel. By default, Triton compiles each in turn at its first launch."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from foxhunt_lit import terminal

# With this many threads, compiling takes only as long as PPO's largest kernel. More threads than cores are slower.
MOST_THREADS = 6


class Launch(NamedTuple):
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, int]


_recorded: ContextVar[dict[Any, Launch] | None] = ContextVar("recorded", default=None)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: int) -> None:
    if (recorded := _recorded.get()) is None:
        kernel[grid](*arguments, **options)
    else:
        # A kernel is compiled apart for each set of sizes and of tensors' types.
        sizes = tuple(getattr(each, "dtype", each) for each in arguments if not isinstance(each, tuple))
        recorded.setdefault((kernel, grid, sizes), Launch(grid, arguments, options))


@contextmanager
def dry_run() -> Iterator[None]:
    """A dry run that compiles kernels ahead of their first use.

    Inside it, `launch` only records each kernel, and leaves its outputs unwritten. On exit, the recorded kernels are
    compiled in parallel.
    """
    recorded: dict[Any, Launch] = {}
    token = _recorded.set(recorded)
    try:
        yield
    finally:
        _recorded.reset(token)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_THREADS)) as pool:
        builds = [(kernel, pool.submit(_build, kernel, each)) for (kernel, *_), each in recorded.items()]
    for kernel, build in builds:
        # Parsing in several threads sometimes fails on some Python versions. A real fault is raised again at the
        # launch.
        if error := build.exception():
            terminal.warn(f"the kernel {kernel.fn.__name__} could not be built ahead: {terminal.first_line(error)}")


def _build(kernel: Any, recorded: Launch) -> None:
    from triton.runtime import driver

    grid, arguments, options = recorded
    with torch.cuda.device_of(next(each for each in tree_leaves(arguments) if isinstance(each, Tensor))):
        # Triton's interpreter compiles nothing, and returns None.
        if (built := kernel.warmup(*arguments, grid=grid, **options)) is not None:
            # This has the C compiler put the kernel's launcher in the cache, from which the first launch loads it.
            # Triton 3.6 gives all launchers one module name, so one that is loaded here may be another thread's.
            driver.active.launcher_cls(built.src, built.metadata)
