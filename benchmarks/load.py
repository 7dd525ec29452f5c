"""The time and memory to read bars and work out their features, beside pandas reading the same file and no more.

python -m benchmarks.load. Exits 1 if a target is missed.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

SIZES = (1_000_000, 10_000_000)
SECONDS = {"parquet": 60, "dbn": 60, "csv": 90}
MOST_BYTES = 6e9


def write(count: int, folder: Path) -> None:
    import databento_dbn
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    from foxhunt_lit.data.readers.dbn import BAR

    random = np.random.default_rng(0)
    close = 20_000 + random.integers(-2, 3, count).cumsum() / 4
    open_, stamps = np.r_[close[0], close[:-1]], 10**18 + 60 * 10**9 * np.arange(count)
    prices = {"open": open_, "high": np.maximum(open_, close) + 0.25, "low": np.minimum(open_, close), "close": close}
    volume = random.integers(1, 1000, count)
    table = pa.table({"timestamp": pa.array(stamps // 10**9, pa.timestamp("s")), **prices, "volume": volume})
    pyarrow.parquet.write_table(table, folder / "bars.parquet")
    pyarrow.csv.write_csv(table, folder / "bars.csv")

    records = np.zeros(count, BAR)
    fields = {"length": 14, "rtype": 33, "publisher_id": 1, "instrument_id": 1, "ts_event": stamps, "volume": volume}
    for name, values in (fields | {name: values * 10**9 for name, values in prices.items()}).items():
        records[name] = values
    kinds: list[Any] = [
        databento_dbn.SType.RAW_SYMBOL,
        databento_dbn.SType.INSTRUMENT_ID,
        databento_dbn.Schema.OHLCV_1M,
    ]
    (folder / "bars.dbn").write_bytes(databento_dbn.Metadata("GLBX.MDP3", 10**18, *kinds).encode() + records.tobytes())


def load(reader: str, path: str) -> None:
    if reader == "pandas":
        import pandas

        began = time.perf_counter()
        pandas.read_csv(path, parse_dates=["timestamp"]) if path.endswith("csv") else pandas.read_parquet(path)
    else:
        from foxhunt_lit import BarFiles, WalkForward

        began = time.perf_counter()
        WalkForward(BarFiles(path=Path(path)).load())
    print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def measure(*arguments: str, cache: Path) -> list[float]:
    command, own = [sys.executable, "-m", "benchmarks.load", *arguments], {"FOXHUNT_CACHE": str(cache)}
    return list(
        map(float, subprocess.run(command, env=os.environ | own, stdout=subprocess.PIPE, check=True).stdout.split())
    )


def main() -> int:
    passed = True
    for count in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # In a process of its own, since a child starts with its parent's peak memory.
            measure("write", str(count), name, cache=folder)
            for kind, allowed in SECONDS.items():
                path = str(folder / f"bars.{kind}")
                (seconds, peak), (again, _) = (measure("ours", path, cache=folder / kind) for _ in range(2))
                peer = "" if kind == "dbn" else f"; pandas {measure('pandas', path, cache=folder)[0]:.1f} s"
                print(
                    f"{count:>11,} {kind:<8}{seconds:5.1f} s, {peak / 1e9:.2f} GB; cached {again:.1f} s{peer}",
                    flush=True,
                )
                passed &= seconds < allowed and peak < MOST_BYTES
    return 0 if passed else 1


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", count, folder]:
            write(int(count), Path(folder))
        case [reader, path]:
            load(reader, path)
        case _:
            sys.exit(main())
