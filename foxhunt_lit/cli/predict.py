"""`foxhunt predict`."""

from pathlib import Path
from typing import Annotated

import typer

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError


def command(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run or study.")],
    bars: Annotated[str, typer.Argument(help="A file, folder or glob of bars.")],
    out: Annotated[Path, typer.Option(help="A new Parquet or CSV file.")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[data.KEY=VALUE]...")] = None,
    start: Annotated[str | None, typer.Option("--from", help="The first bar to decide at. Default: the first.")] = None,
    holding: Annotated[float, typer.Option(help="What is held at that bar's close.")] = 0.0,
) -> None:
    """Decide on new bars, with a run's newest model."""
    from foxhunt_lit.experiment.overrides import compose, keys_of
    from foxhunt_lit.live.output import check_output, write_output

    given = keys_of(settings or [])
    if others := [key for key in given if not key.startswith("data.") or key == "data.path"]:
        raise InputError(f"predict takes one path and data.KEY=VALUE settings, not {others[0]}.\nQuote a glob.")
    check_output(out := out.expanduser())
    section = compose("backtest", settings or [])["data"]
    from foxhunt_lit.live.predictor import Predictor

    data = {name: section[name] for key in given if (name := key.split(".")[1]) in section}
    frame = Predictor(run, data=data).predict(bars, start, holding)
    write_output(frame, out)
    first, last = (f"{time:%Y-%m-%d %H:%M:%S}" for time in frame["timestamp"].iloc[[0, -1]])
    terminal.say("wrote", f"{len(frame):,} rows from {first} to {last} UTC, to {out}", terminal.out)
