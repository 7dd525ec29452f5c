"""`foxhunt export`."""

from pathlib import Path
from typing import Annotated

import typer

from foxhunt_lit import terminal


def command(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run or study.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: export/ in the run's.")] = None,
) -> None:
    """Write a run's newest model as ONNX and safetensors, with its features and scalers."""
    from foxhunt_lit.live.export import export

    folder = export(run, out)
    terminal.say("wrote", f"{folder}; ONNX Runtime agrees with PyTorch. Start from model.json", terminal.out)
