"""Running several tasks on one thread, so that the host works on one while the GPU works on the others."""

from collections.abc import Callable, Iterable, Iterator

import torch

Task = Iterator[torch.cuda.Stream]
"""It queues work on a stream, and yields that stream when its next step would have to wait for it."""


def interleave(tasks: Iterable[Task], has_room: Callable[[], bool]) -> None:
    """Runs every task to its end. A further one starts only if `has_room`, or if no other is running."""
    upcoming, waiting = list(tasks), dict[Task, torch.cuda.Stream]()

    def step(task: Task) -> None:
        waiting.pop(task, None)
        if (stream := next(task, None)) is not None:
            waiting[task] = stream

    while upcoming or waiting:
        for task in (ready := [task for task, stream in waiting.items() if stream.query()]):
            step(task)
        if upcoming and (not waiting or has_room()):
            step(upcoming.pop(0))
        elif waiting and not ready:
            step(next(iter(waiting)))
