"""Settings that shorten the wait before training. They reach the whole process, so only the command line makes them."""

import atexit
import gc
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from foxhunt_lit.data import cache
from foxhunt_lit.settings import IMPORTED_PACKAGES

# With the 700 of Python 3.11, the imports that come later and the building of networks start many needless collections.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def importing() -> Iterator[None]:
    """Makes the imports of a command quick, and its exit too.

    Lightning and MLflow make a million objects, which are hidden from the garbage collector.
    """
    if "lightning" in sys.modules or "mlflow" in sys.modules:
        yield
        return
    if home := cache.folder():
        # torch's own default is the temporary folder, which a restart empties. It stays so if this cannot be written.
        with suppress(OSError):
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
            tempfile.TemporaryFile(dir=home).close()
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(home / "compiled"))
    gc.disable()
    try:
        # torchmetrics imports scipy.signal, and with it most of SciPy, only to see whether it has `hamming`.
        with deferring("scipy.signal", hamming=None):
            yield
        gc.freeze()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(_unfreeze_if_needed)
    finally:
        gc.enable()


@contextmanager
def deferring(name: str, **attributes: Any) -> Iterator[None]:
    """Within the block, importing the module `name` gives a stand-in, which has only the given `attributes`.

    Asking the stand-in for anything else, then or later, imports the real module and answers from that.
    """

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    def from_the_real_module(attribute: str) -> Any:
        # Libraries such as `inspect` ask every module for its file, which is no use of the module.
        if attribute == "__file__":
            raise AttributeError(attribute)
        withdraw()
        return getattr(importlib.import_module(name), attribute)

    stand_in = ModuleType(name)
    vars(stand_in).update(attributes, __getattr__=from_the_real_module)
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        withdraw()


def _unfreeze_if_needed() -> None:
    """Collecting the hidden objects at exit takes over a second, so it is done only where skipping it would show.

    The user's own module may hold a file that is flushed only when it is collected. A Triton after 3.7 reports each
    object that outlives it as a leak.
    """
    triton = getattr(sys.modules.get("triton"), "__version__", "0.0")
    if IMPORTED_PACKAGES - {"foxhunt_lit"} or tuple(map(int, triton.split(".")[:2])) > (3, 7):
        gc.unfreeze()
