"""`foxhunt doctor`."""

import json
from typing import Annotated

import typer


def command(
    require_gpu: Annotated[bool, typer.Option("--require-gpu", help="Having no GPU is a fault.")] = False,
    driver: Annotated[str | None, typer.Option(help="Judge against a host with this driver, such as 550.")] = None,
    gpu: Annotated[str | None, typer.Option(help="Judge against this card: a name, or a compute capability.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Check that torch, the driver and the cards fit together, and say how to mend what does not."""
    from foxhunt_lit.hosts import doctor

    report = doctor.examine(require_gpu) if driver is None and gpu is None else doctor.judge(driver, gpu)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        doctor.show(report)
    raise typer.Exit(0 if report["ok"] else 1)
