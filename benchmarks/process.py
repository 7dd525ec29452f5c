"""A program's wall time and peak memory, from a cold start in a process of its own."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from foxhunt_lit.compute.cards import Cards

ROOT = Path(__file__).resolve().parents[1]
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "FOXHUNT_CACHE")


@dataclass(frozen=True)
class Cost:
    seconds: float
    host_bytes: int
    card_bytes: int
    """The most that the first card held beyond what it held before, which takes in the CUDA context."""


def measure(arguments: Sequence[str], folder: Path = ROOT, caches: str | None = None) -> tuple[str, Cost]:
    """Runs Python with empty caches, or with those in the folder `caches`. Returns its standard output too."""
    with tempfile.TemporaryDirectory() as scratch, Cards() as cards:

        def held() -> int:
            return next((int(reading.get("memory_used_bytes", 0)) for reading in cards.read().values()), 0)

        own = {name: f"{caches or scratch}/{name}" for name in CACHES}
        # JAX would otherwise take three quarters of the card, whatever it needs.
        environment = os.environ | own | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        output, errors = Path(scratch, "output"), Path(scratch, "errors")
        before = peak = held()
        host = 0
        began = time.perf_counter()
        with output.open("w") as out, errors.open("w") as err:
            process = subprocess.Popen(
                [sys.executable, *arguments], cwd=folder, env=environment, stdout=out, stderr=err
            )
        while process.poll() is None:
            peak, host = max(peak, held()), max(host, _high_water(process.pid))
            time.sleep(0.2)
        if process.returncode:
            raise RuntimeError(f"{' '.join(arguments)} failed:\n{errors.read_text()[-4000:]}")
        return output.read_text(), Cost(time.perf_counter() - began, host, peak - before)


def _high_water(process: int) -> int:
    """On Linux alone. The system's own count for a child would take in this process's own."""
    status = Path(f"/proc/{process}/status")
    sizes = re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status.read_text()) if status.exists() else []
    return 1024 * max(map(int, sizes), default=0)
