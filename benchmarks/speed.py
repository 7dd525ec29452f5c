"""Every speed, beside its peers in the same run, as one table. Exits 1 if a target is missed.

python -m benchmarks.speed [ppo dqn dqn_cpu tft members module mamba2 sweep evaluation overhead startup]

With no GPU, only ppo, dqn_cpu, overhead and startup run.
"""

import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.peers import ENVIRONMENTS, STEPS
from benchmarks.process import ROOT, Cost, measure
from benchmarks.product import TRAIN, Outcome, run_peer, train
from benchmarks.startup import TARGET, time_start_up
from foxhunt_lit.compute.cards import Cards

ITERATION = ENVIRONMENTS * STEPS
PRECISIONS = ("32-true", "bf16-mixed")
LONG_RUN, TFT_WINDOWS = 600, 396_000
HEADINGS = ("Workload", "Program", "ms", "Ratio", "Target", "Cold, s", "Host, GB", "GPU, GB", "Share of the edge")


@dataclass(frozen=True)
class Row:
    workload: str
    program: str
    seconds: float
    cost: Cost
    ratio: str = ""
    target: str = ""
    met: bool = True
    share: float | None = None

    def __str__(self) -> str:
        milliseconds, cost = 1000 * self.seconds, self.cost
        cells = [self.workload, self.program, f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"]
        cells += [self.ratio, self.target + ("" if self.met else ", missed"), f"{cost.seconds:.0f}"]
        cells += [f"{size / 1e9:.1f}" if size else "" for size in (cost.host_bytes, cost.card_bytes)]
        return f"| {' | '.join(cells)} | {'' if self.share is None else f'{self.share:.2f}'} |"


def peer(workload: str, program: str, *arguments: str) -> Row:
    (seconds,), cost = run_peer("peers", *arguments)
    return Row(workload, program, seconds, cost)


def against(theirs: float, workload: str, ours: Outcome, samples: int, target: float | None) -> Row:
    """Our warm time for so many samples, and how many times as fast that is as the peer's."""
    timing = ours.summary["timing"]
    seconds, name = samples / timing["steps_per_second"], f"**Foxhunt Lit**, {timing['precision']}, {timing['path']}"
    wanted, met = f"{target:g}x" if target else "", theirs / seconds >= (target or 0)
    return Row(workload, name, seconds, ours.cost, f"**{theirs / seconds:.2f}x**", wanted, met, ours.share)


def ppo(on_a_card: bool) -> Iterator[Row]:
    yield peer("PPO iteration, 1 member", "Stable-Baselines3, cpu", "sb3", "tuned-cpu")
    for members in (1, 64) if on_a_card else (8,):
        workload = f"PPO iteration, {members} member{'s' * (members > 1)}"
        yield (rejax := peer(workload, "rejax", "rejax", str(members)))
        settings = ["experiment=bench_ppo", f"seeds={members}"]
        settings += [] if on_a_card else [f"model.steps_per_epoch={2 * ITERATION}"]
        for precision, target in zip(PRECISIONS, (2, 3) if on_a_card else (1.2,), strict=False):
            ours = train(*settings, f"trainer.precision={precision}")
            yield against(rejax.seconds, workload, ours, members * ITERATION, target)


def dqn() -> Iterator[Row]:
    yield from (peers := [peer("DQN update", f"Stable-Baselines3, {on}", "sb3-dqn", on) for on in ("cpu", "cuda")])
    best = min(row.seconds for row in peers)
    row = against(best, "DQN update", train("experiment=bench_dqn"), 4, 25)
    yield replace(row, target="25x, and 30 s cold", met=row.met and row.cost.seconds <= 30)
    # A checkpoint of 64 replays is over a gigabyte, so it is written once.
    ours = train("experiment=bench_dqn", "seeds=64", "model.steps_per_epoch=20480", "checkpoint.every_n_epochs=3")
    yield against(best, "DQN update, for each of 64", ours, 4, 100)


def dqn_cpu() -> Iterator[Row]:
    """The default run beside the same run in plain PyTorch: an update, and then the whole process once compiled."""
    settings = ("model=dqn", "trainer.accelerator=cpu")
    plain, baseline = train(*settings, "model.kernels=false"), "plain PyTorch, with autograd"
    with tempfile.TemporaryDirectory() as caches:
        cold, warm = train(*settings, caches=caches), train(*settings, caches=caches)
    workload, samples = "DQN update on the CPU, 12 members", 12 * 128
    seconds = samples / plain.summary["timing"]["steps_per_second"]
    yield Row(workload, baseline, seconds, plain.cost)
    yield against(seconds, workload, cold, samples, None)
    workload, ratio = "A whole dqn run on the CPU", plain.cost.seconds / warm.cost.seconds
    yield Row(workload, baseline, plain.cost.seconds, plain.cost)
    yield Row(workload, "**Foxhunt Lit**", warm.cost.seconds, cold.cost, f"**{ratio:.2f}x**", "2x", ratio >= 2)


def tft() -> Iterator[Row]:
    for batch, target in {32: 20, 256: 8}.items():
        workload, best = f"TFT step, batch {batch}", math.inf
        for name in ("neuralforecast", "pytorch-forecasting"):
            times, cost = run_peer("tft_peers", "step", name, str(batch))
            yield from (
                Row(workload, f"{name}, {each}", time, cost) for each, time in zip(PRECISIONS, times, strict=True)
            )
            best = min(best, *times)
        preset = ("experiment=bench_tft", f"model.batch_size={batch}")
        yield against(best, workload, train(*preset), batch, target)
        yield against(best, workload, train(*preset, "trainer.precision=32-true", "model.compile=false"), batch, None)


def members() -> Iterator[Row]:
    """The default TFT's 4 folds and 3 seeds, trained together, beside the same members one at a time."""
    settings, workload = ("model=tft", "data=synthetic", "seeds=3"), "Default TFT, 12 members, 1,000 windows"
    alone = train(*settings, program=[str(ROOT / "benchmarks" / "in_turn.py")])
    seconds = 1000 / alone.summary["timing"]["steps_per_second"]
    yield Row(workload, "Foxhunt Lit, one member at a time", seconds, alone.cost, share=alone.share)
    row = against(seconds, workload, train(*settings), 1000, None)
    yield replace(row, target=f"{TFT_WINDOWS:,} a second on an H200", met=1000 / row.seconds >= TFT_WINDOWS)


def module() -> Iterator[Row]:
    """A plain LightningModule's 12 members, trained together, beside the same members in their own Trainers."""
    settings = ("data=synthetic", "seeds=3", "model.window=2", "trainer.max_epochs=6")
    workload, alone = "Plain MLP, 12 members, 1,000 windows", train("model=benchmarks.plain_mlp.HookedMLP", *settings)
    seconds = 1000 / alone.summary["timing"]["steps_per_second"]
    yield Row(workload, "Lightning, one member at a time", seconds, alone.cost, share=alone.share)
    yield against(seconds, workload, train("model=benchmarks.plain_mlp.MLP", *settings), 1000, None)


def mamba2() -> Iterator[Row]:
    """Time is linear in the window if four times the bars take no more than four times as long, within a tenth.

    That is judged on one path. Left to itself the longest window is compiled, which would hide how the time grows.
    """
    windows, shorter = (128, 512, 2048), math.inf
    peers = {
        name: run_peer("mamba_peers", name, *map(str, windows)) for name in ("transformers", "flash-linear-attention")
    }
    for index, window in enumerate(windows):
        workload = f"Mamba-2 step, {window} bars"
        yield from (rows := [Row(workload, name, times[index], cost) for name, (times, cost) in peers.items()])
        best, preset = min(each.seconds for each in rows), ("experiment=bench_mamba2", f"model.window={window}")
        row = against(best, workload, train(*preset, "model.compile=false"), 64, 1)
        yield replace(row, target="1x, and linear", met=row.met and row.seconds <= 4.4 * shorter)
        shorter = row.seconds
    yield against(best, workload, train(*preset), 64, 1)


def sweep() -> Iterator[Row]:
    # 16 epochs of 65,536 steps are 1,048,576.
    with tempfile.TemporaryDirectory() as folder:
        _, cost = measure([str(TRAIN), "-m", "sweep=ppo", "study.trials=50", "trainer.max_epochs=16"], Path(folder))
    yield Row("PPO study, 50 trials", "**Foxhunt Lit**", cost.seconds, cost, "", "2 minutes", cost.seconds <= 120)
    with tempfile.TemporaryDirectory() as folder:
        _, cost = measure(
            [str(TRAIN), "-m", "sweep=tft", "data=synthetic", "study.trials=50", "out=study"], Path(folder)
        )
        trials = json.loads(Path(folder, "study/study.json").read_text())["trials"]
    complete = sum(each["state"].lower() == "complete" for each in trials)
    judged = (f"{complete} complete", "90 s, 10 complete", cost.seconds <= 90 and complete >= 10)
    yield Row("TFT study, 50 trials", "**Foxhunt Lit**", cost.seconds, cost, *judged)


def evaluation() -> Iterator[Row]:
    """A validation period of a million bars: the policy's decisions, the fills and the scores."""
    folds = ("folds.train=80000", "folds.validation=1000000", "folds.test=10000")
    ours = train("experiment=bench_ppo", "data.bars=1100000", *folds)
    seconds = ours.summary["timing"]["validation"] / 5
    yield Row("A policy over 1,000,000 bars", "**Foxhunt Lit**", seconds, ours.cost, "", "1 s", seconds < 1, ours.share)


def overhead(on_a_card: bool) -> Iterator[Row]:
    """All but collecting and learning: what each warm epoch adds, and what a process spends once."""
    members, epochs = (64, 25) if on_a_card else (1, 12)
    ours = train("experiment=bench_ppo", f"seeds={members}", f"trainer.max_epochs={epochs}", "model.compile=auto")
    timing = ours.summary["timing"]
    epoch = members * 10 * ITERATION / timing["steps_per_second"]
    outside, once = epoch - (timing["experience"] + timing["training"]) / epochs, ours.cost.seconds - epochs * epoch
    yield Row("Outside PPO's loop, each epoch", "**Foxhunt Lit**", outside, ours.cost, f"{outside / epoch:.1%}")
    part = (once + (LONG_RUN - once) * outside / epoch) / LONG_RUN
    judged = (f"{part:.1%} with both, in {LONG_RUN // 60} minutes", "10%", part < 0.1)
    yield Row("Outside PPO's loop, once", "**Foxhunt Lit**", once, ours.cost, *judged)


def startup(on_a_card: bool) -> Iterator[Row]:
    timed = time_start_up(on_a_card)
    workload, judged = f"A whole {timed.model} run", (f"**{timed.ratio:.2f}x as long**", f"{TARGET}x at most")
    yield Row(workload, "importing torch and Lightning", timed.floor, Cost(timed.floor, 0, 0))
    yield Row(workload, "**Foxhunt Lit**", timed.run, Cost(timed.run, 0, 0), *judged, timed.ratio <= TARGET)


def main(names: list[str]) -> int:
    with Cards() as cards:
        card = next(iter(cards.describe().values()), None)
    parts: dict[str, Callable[[], Iterator[Row]]] = {
        each.__name__: partial(each, bool(card)) for each in (ppo, overhead, startup)
    }
    parts |= {part.__name__: part for part in (dqn, tft, members, module, mamba2, sweep, evaluation) if card}
    parts["dqn_cpu"] = dqn_cpu
    if unknown := set(names) - set(parts):
        sys.exit(f"{', '.join(unknown)} cannot run here. Choose from {', '.join(parts)}.")
    print(f"{card.name if card else 'CPU'}\n\n| {' | '.join(HEADINGS)} |\n|{'---|' * len(HEADINGS)}")
    met = True
    for name in names or parts:
        for row in parts[name]():
            print(row, flush=True)
            met &= row.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
