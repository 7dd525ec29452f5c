"""Leaving the caller's process as it was found, however a call into the library ends."""

import logging
import os
import random
import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from foxhunt_lit.errors import Interrupted, TrainingError
from foxhunt_lit.experiment.signals import raising_on_signals

# MLflow's own logging setup would close every handler in the process, which cannot be undone for a log file.
WHILE_RUNNING = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_CONFIGURE_LOGGING": "false"}
# The loggers that a run quietens, or that get a handler of their own when their library is imported.
LIBRARY_LOGGERS = re.compile(
    r"(lightning|pytorch_lightning|torchmetrics|mlflow|optuna|alembic|sqlalchemy\.pool)(\..*)?"
)


@contextmanager
def isolated() -> Iterator[None]:
    """Restores logging, warnings filters and environment variables, which libraries change when they are imported."""
    with _keeping_logging(), _keeping_environment(), warnings.catch_warnings():
        for name, value in WHILE_RUNNING.items():
            os.environ.setdefault(name, value)
        yield


@contextmanager
def isolated_record() -> Iterator[None]:
    """As `isolated`, for work that records a run.

    It also restores Python's and NumPy's random number generators. Ctrl-C raises KeyboardInterrupt once the stop has
    been recorded, and SIGTERM then goes to the handler that the caller had.
    """
    with isolated(), _passing_signals_on(), _keeping_generators():
        yield


@contextmanager
def isolated_run() -> Iterator[None]:
    """As `isolated_record`, for work that uses torch. It also restores torch's generators and precision."""
    with isolated_record():
        from foxhunt_lit.compute.device import keeping_torch_state

        with keeping_torch_state():
            yield


@contextmanager
def _passing_signals_on() -> Iterator[None]:
    received: list[int] = []
    try:
        with ExitStack() as stack:
            # Only the main thread gets signals. A handler of None was set outside Python, and cannot be put back.
            if threading.current_thread() is threading.main_thread():
                stops = (signal.SIGINT, signal.SIGTERM)
                heeded = [number for number in stops if signal.getsignal(number) not in (None, signal.SIG_IGN)]
                stack.enter_context(raising_on_signals(heeded, received))
            yield
    except BaseException as error:
        if not (received or isinstance(error, Interrupted | SystemExit)):
            raise
        if not received and isinstance(error, SystemExit):
            raise TrainingError(f"training was ended by a call of sys.exit({error.code!r}).") from error
        received.append(signal.SIGINT)
    if signal.SIGTERM in received:
        signal.raise_signal(signal.SIGTERM)
        raise TrainingError("SIGTERM stopped the work.")
    if received:
        raise KeyboardInterrupt


@contextmanager
def _keeping_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


@contextmanager
def _keeping_generators() -> Iterator[None]:
    import numpy as np

    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]


@contextmanager
def _keeping_logging() -> Iterator[None]:
    """Restores the loggers that existed, and leaves new LIBRARY_LOGGERS as `logging.getLogger` would make them."""
    before = {each: (each.level, list(each.handlers), each.propagate, each.disabled) for each in _loggers()}
    try:
        yield
    finally:
        for logger in _loggers():
            # Other libraries rely on what they set for themselves: SQLAlchemy would go on to log every query.
            if logger not in before and not LIBRARY_LOGGERS.fullmatch(logger.name):
                continue
            # A library's NullHandler is how it stays silent until the application sets logging up.
            silent: list[logging.Handler] = [each for each in logger.handlers if type(each) is logging.NullHandler]
            level, handlers, propagate, disabled = before.get(logger, (logging.NOTSET, silent, True, False))
            logger.handlers, logger.propagate, logger.disabled = handlers, propagate, disabled
            if logger.level != level:
                logger.setLevel(level)
