"""How Numba compiles the kernels, and where it keeps them."""

import hashlib
import inspect
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from filelock import FileLock
from numba.extending import register_jitable
from numpy.typing import NDArray

from foxhunt_lit import terminal
from foxhunt_lit.data.cache import folder

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

# A plain 0 or 1 would turn a float32 into a float64.
ZERO, ONE = np.float32(0), np.float32(1)
# Sums may be reordered, so that they are vectorised. NaN and infinity keep their meaning, also in a division by zero.
OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Lets compiled code call the function."""
    return register_jitable(**OPTIONS)(function)


def compiled(function: Function, *example: Any) -> Function:
    """The function compiled for arguments of the example's types. It runs without Python's lock."""
    return _compiled(function, tuple(map(numba.typeof, example)))


@cache
def _compiled(function: Any, types: tuple[Any, ...]) -> Any:
    chosen = numba.config.CACHE_DIR
    if home := Path(chosen) if chosen else folder():
        own = home / "compiled" / f"dqn-{_source_digest()}"
        try:
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
            own.mkdir(parents=True, exist_ok=True)
            # Numba would silently choose another folder if it could not write to this one.
            tempfile.TemporaryFile(dir=own).close()
            numba.config.CACHE_DIR = str(own)
            with FileLock(own / "lock"):
                return numba.njit(types, nogil=True, cache=True, **OPTIONS)(function)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            terminal.warn(
                f"DQN is compiled anew, since {own} cannot be used ({error}). Delete it, or set FOXHUNT_CACHE."
            )
        finally:
            numba.config.CACHE_DIR = chosen
    return numba.njit(types, nogil=True, **OPTIONS)(function)


def _source_digest() -> str:
    """Of these modules, and the numbers that they import. Numba notices a change only in the function's own file."""
    modules = [sys.modules[name] for name in sorted(sys.modules) if name.startswith(f"{__package__}.")]
    numbers = [each for module in modules for each in vars(module).values() if isinstance(each, int | float)]
    return hashlib.sha256(repr([*map(inspect.getsource, modules), numbers]).encode()).hexdigest()[:16]
