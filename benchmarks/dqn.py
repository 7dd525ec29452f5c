"""DQN beside Stable-Baselines3's plain DQN, on a GPU. Exits 1 if a target is missed.

python -m benchmarks.dqn [streams]
"""

import sys
import time
from unittest.mock import patch

from benchmarks.product import run_peer, train
from foxhunt_lit import DQN
from foxhunt_lit.experiment.config import RunConfig
from foxhunt_lit.experiment.fit import fit
from foxhunt_lit.experiment.overrides import compose
from foxhunt_lit.experiment.runner import Job

# For each number of members, the multiple of the peer's updates a second to reach.
TARGETS = {1: 8, 64: 50}
# For each number of steps between updates, the seconds that 100,000 steps may take.
EPOCH_SECONDS = {4: 15, 32: 2}
# A checkpoint of 64 replays is over a gigabyte, so it is written once.
LARGE_PACK = ("model.steps_per_epoch=20480", "checkpoint.every_n_epochs=3")


def beside_the_peer() -> bool:
    peers = {device: run_peer("peers", "sb3-dqn", device)[0] for device in ("cpu", "cuda")}
    for device, seconds in peers.items():
        print(f"Stable-Baselines3, {device}: {1e6 * seconds:,.0f} µs an update", flush=True)
    passed = True
    for members, every in ((1, 4), (1, 32), (64, 4)):
        sizes = (f"seeds={members}", f"model.update_every={every}", *(LARGE_PACK if members > 1 else ()))
        ours = train("experiment=bench_dqn", *sizes)
        step = 1 / ours.summary["timing"]["steps_per_second"]
        multiple = min(peers.values()) / (every * step)
        print(
            f"Foxhunt Lit, {members} members, an update every {every} steps: {1e6 * every * step:.0f} µs an update for "
            f"each, {multiple:.1f}x; {1e5 * step:.2f} s for 100,000 steps; wall {ours.seconds:.0f} s; "
            f"share {ours.share:.2f}",
            flush=True,
        )
        passed &= (every > 4 or multiple >= TARGETS[members]) and 1e5 * step < EPOCH_SECONDS[every]
    return passed


def streams() -> bool:
    """Collecting on a second stream, against taking turns on one."""
    for every in (4, 32, 256):
        for overlaps in (False, True):
            settings = ["experiment=bench_dqn", f"model.update_every={every}", f"model.steps_per_epoch={4096 * every}"]
            job, began = Job.prepare(RunConfig.parse(compose("train", settings))), time.perf_counter()
            with patch.object(DQN, "overlaps", overlaps):
                fit(job.model, job.data, job.config.trainer, job.device)
            warm = min(readings.seconds["epoch"] for readings in job.model.history) / (4096 * every)
            name = "two streams" if overlaps else "one stream"
            print(
                f"every {every}, {name}: {1e5 * warm:.3f} s for 100,000 steps; wall {time.perf_counter() - began:.0f} s"
            )
    return True


if __name__ == "__main__":
    sys.exit(0 if (streams() if sys.argv[1:] else beside_the_peer()) else 1)
