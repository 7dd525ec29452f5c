"""How a command ends: 0 done, 1 training failed, 2 bad input, 130 and 143 interrupted."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from foxhunt_lit import terminal
from foxhunt_lit.errors import HostError, InputError, Interrupted, TrainingError


@contextmanager
def exit_statuses() -> Iterator[None]:
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise Interrupted

    def insist(lost: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception raised in a finaliser, which is where a signal lands during garbage collection.
        if isinstance(lost.exc_value, Interrupted):
            threading.Timer(0.05, os.kill, (os.getpid(), received[0])).start()
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, insist
    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except BaseException as error:
        # On its way here an interruption can turn into something else, such as Lightning's exit with 0.
        if received:
            raise SystemExit(128 + received[0]) from None
        if not isinstance(error, InputError | TrainingError | HostError):
            raise
        terminal.fail(str(error))
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    finally:
        sys.unraisablehook = usual_hook
        for number, handler in before.items():
            signal.signal(number, handler)
