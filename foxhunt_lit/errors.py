"""The failures that a user can act on. The command line turns each into a message and an exit status."""

import sqlite3
from collections.abc import Iterator


class InputError(Exception):
    """Bad data or settings, or a device that cannot be used. The message names the cause and the fix."""


class TrainingError(Exception):
    """Training started and produced no usable model."""


class OutOfMemory(TrainingError):
    """Fewer members at once may still fit."""


class HostError(Exception):
    """A rented host, or the service that rents it, failed."""


class Interrupted(BaseException):
    """SIGINT or SIGTERM arrived. Unlike KeyboardInterrupt, it passes through Lightning unchanged."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each one that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def plainest(error: BaseException) -> BaseException:
    """Libraries wrap a full disk in words of their own."""
    of_the_disk = (
        each for each in causes(error) if isinstance(each, sqlite3.Error) or type(each) in (OSError, PermissionError)
    )
    return next(of_the_disk, error)
