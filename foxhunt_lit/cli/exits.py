"""How a command ends: 0 done, 1 training failed, 2 bad input, 130 and 143 interrupted."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from foxhunt_lit import terminal
from foxhunt_lit.errors import HostError, InputError, Interrupted, TrainingError

# A signal that comes at a bad moment is sent again after a pause. It waits for a query for about two seconds in all.
PAUSE_SECONDS, MOST_PAUSES = 0.01, 200


@contextmanager
def exit_statuses() -> Iterator[None]:
    received: list[int] = []
    timers: list[threading.Timer] = []

    def send_again(number: int) -> None:
        (timer := threading.Timer(PAUSE_SECONDS, os.kill, (os.getpid(), number))).start()
        timers.append(timer)

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        # A query that is cut off keeps its lock on SQLite, and so shuts out the writes that record the stop.
        if len(received) > MOST_PAUSES or not _in_a_query(frame):
            raise Interrupted
        send_again(number)

    def insist(lost: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception raised in a finaliser, which is where a signal lands during garbage collection.
        if isinstance(lost.exc_value, Interrupted):
            send_again(received[0])
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, insist
    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        try:
            yield
        finally:
            # Sent any later, a signal would reach the usual handlers, and cut short the process's own ending.
            for timer in timers:
                timer.cancel()
                timer.join()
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


def _in_a_query(frame: FrameType | None) -> bool:
    return any(each.f_globals.get("__name__", "").startswith("sqlalchemy.") for each, _ in traceback.walk_stack(frame))
