"""Launching kernels, and building several at once. Left alone, Triton builds each in turn at its first launch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foxhunt_lit import terminal

# With this many, the wait is for PPO's largest kernel alone. More threads than cores slow each other down.
MOST_THREADS = 4


class Launch(NamedTuple):
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, int]


_rehearsed: ContextVar[dict[Any, Launch] | None] = ContextVar("rehearsed", default=None)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: int) -> None:
    if (rehearsed := _rehearsed.get()) is None:
        kernel[grid](*arguments, **options)
    else:
        rehearsed.setdefault(kernel, Launch(grid, arguments, options))


@contextmanager
def rehearsal() -> Iterator[None]:
    """Within this `launch` runs nothing, so a kernel's outputs are left unwritten. At its end they are all built."""
    rehearsed: dict[Any, Launch] = {}
    token = _rehearsed.set(rehearsed)
    try:
        yield
    finally:
        _rehearsed.reset(token)
    with ThreadPoolExecutor(min(torch.get_num_threads(), MOST_THREADS)) as pool:
        builds = {kernel: pool.submit(_build, kernel, each) for kernel, each in rehearsed.items()}
    for kernel, build in builds.items():
        # Some versions of Python cannot always parse in several threads. A true fault is raised again at the launch.
        if error := build.exception():
            terminal.warn(f"the kernel {kernel.fn.__name__} could not be built ahead: {terminal.first_line(error)}")


def _build(kernel: Any, rehearsed: Launch) -> None:
    grid, arguments, options = rehearsed
    with torch.cuda.device_of(next(each for each in arguments if isinstance(each, Tensor))):
        # The interpreter has nothing to build.
        if (built := kernel.warmup(*arguments, grid=grid, **options)) is not None:
            # Giving it a grid loads it, and builds its launcher with the C compiler.
            built[grid]
