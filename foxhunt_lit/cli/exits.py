"""How a command ends: 0 done, 1 training failed, 2 bad input, 130 and 143 interrupted."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError, Interrupted, TrainingError


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)


@contextmanager
def exit_statuses() -> Iterator[None]:
    before = {number: signal.signal(number, _interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except (InputError, TrainingError) as error:
        terminal.fail(str(error))
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    except Interrupted as error:
        raise SystemExit(error.exit_status) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
