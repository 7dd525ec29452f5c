"""`foxhunt upload` and `foxhunt fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from foxhunt_lit import terminal

Endpoint = Annotated[str | None, typer.Option(help="The S3 server. Default: AWS_ENDPOINT_URL, else Amazon's.")]


def upload(
    path: Annotated[Path, typer.Argument(help="A file or folder.")],
    address: Annotated[str, typer.Argument(help="s3://BUCKET/KEY. After a last slash, a file keeps its name.")],
    endpoint_url: Endpoint = None,
) -> None:
    """Copy inputs to S3 or to a Runpod volume. Nothing there is overwritten."""
    from foxhunt_lit.data.s3 import Connection

    sent = Connection(endpoint_url).upload_all(path.expanduser(), address)
    terminal.say(
        "sent",
        f"{sum(sent.values()):,} of {len(sent):,} files; the rest were there already"
        if not all(sent.values())
        else f"{len(sent):,} to {address}",
        terminal.out,
    )


def fetch(
    job: Annotated[str, typer.Argument(help="A job's folder: s3://VOLUME/jobs/NAME, or a copy of one.")],
    out: Annotated[Path | None, typer.Option(help="Where to download it. Default: outputs/NAME.")] = None,
    endpoint_url: Endpoint = None,
    uri: Annotated[str | None, typer.Option(help="The store. Default: MLFLOW_TRACKING_URI, else ./mlflow.db.")] = None,
) -> None:
    """Bring a job's files home, and add its runs to the local MLflow store."""
    from foxhunt_lit.hosts.fetch import fetch

    fetch(job, out, endpoint_url, uri)
