"""DQN on a GPU, collecting on a second stream and taking turns on one.

python -m benchmarks.streams
"""

import time
from unittest.mock import patch

from foxhunt_lit import DQN
from foxhunt_lit.experiment.config import RunConfig
from foxhunt_lit.experiment.fit import fit
from foxhunt_lit.experiment.overrides import compose
from foxhunt_lit.experiment.runner import Job


def main() -> None:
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


if __name__ == "__main__":
    main()
