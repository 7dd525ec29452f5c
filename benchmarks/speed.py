"""PPO beside Stable-Baselines3 and rejax, on the GPU if there is one. Exits 1 if a target is missed.

python -m benchmarks.speed
"""

import sys

from benchmarks.peers import ENVIRONMENTS, STEPS
from benchmarks.product import run_peer, train
from foxhunt_lit.compute.device import choose_device

ITERATION = ENVIRONMENTS * STEPS
# For each number of members, the multiple of Stable-Baselines3's steps a second to reach.
TARGETS = {"cuda": {1: 20, 64: 400}, "cpu": {8: 2}}


def line(name: str, members: int, seconds: float, wall: float, rest: str = "") -> None:
    speed = members * ITERATION / seconds
    print(f"{name:<30}{members:>8}{1000 * seconds:>14,.1f}{speed:>14,.0f}{wall:>8.0f}  {rest}", flush=True)


def main() -> int:
    device, passed = choose_device("auto"), True
    print(f"{device.accelerator} ({device.name})")
    print(f"{'':<30}{'members':>8}{'ms/iteration':>14}{'steps/s':>14}{'wall s':>8}")
    baselines = {
        where: run_peer("peers", "sb3", where) for where in dict.fromkeys(["cpu", "tuned-cpu", device.accelerator])
    }
    for where, times in baselines.items():
        line(f"Stable-Baselines3, {where}", 1, *times)
    baseline = min(seconds for seconds, _ in baselines.values())

    shorter = [f"model.steps_per_epoch={2 * ITERATION}"] if device.accelerator == "cpu" else []
    for members, target in TARGETS[device.accelerator].items():
        rejax, wall = run_peer("peers", "rejax", str(members))
        line("rejax", members, rejax, wall)
        ours = train("experiment=bench_ppo", f"seeds={members}", *shorter)
        timing = ours.summary["timing"]
        seconds = members * ITERATION / timing["steps_per_second"]
        multiple = members * baseline / seconds
        ratios = f"{multiple:.1f}x Stable-Baselines3 (target {target}x), {rejax / seconds:.2f}x rejax"
        line("Foxhunt Lit", members, seconds, ours.seconds, f"{ratios}; took {ours.share:.2f} of the edge")
        phases = ", ".join(f"{name} {timing[name]:.2f} s" for name in ("init", "experience", "training", "validation"))
        print(f"  {timing['path']}: {phases}")
        passed &= multiple >= target
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
