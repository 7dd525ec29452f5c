"""An MLflow store and its runs, with keys and values adapted so that MLflow neither refuses nor truncates them."""

import itertools
import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import SQLAlchemyError

from foxhunt_lit.errors import InputError, underlying_error
from foxhunt_lit.settings import dotted
from foxhunt_lit.terminal import first_line, hide_passwords
from foxhunt_lit.tracking.address import Tracking, sqlite_file, sqlite_uri
from foxhunt_lit.tracking.description import description_tags
from foxhunt_lit.tracking.headline import headline_metrics, headline_tags, listing_order
from foxhunt_lit.tracking.lineage import log_bars, source_tags
from foxhunt_lit.tracking.names import unused_name
from foxhunt_lit.tracking.retry import RetryingClient, with_retries
from foxhunt_lit.tracking.view import VIEW_TAG, saved_view

STORE_FAILURES = (MlflowException, SQLAlchemyError, OSError)
LONGEST_VALUE, MOST_EXPERIMENTS = 6000, 50_000
# A store that has answered once is worth waiting for. In the environment, this tells a command's workers too.
REACHED = "_FOXHUNT_STORE_REACHED"
# MLflow's mark for an experiment of training runs, as opposed to language-model traces.
SHOW_AS_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


def safe_key(key: str) -> str:
    """MLflow refuses a whole batch for one odd key. Such characters are spelled out: `a+b` becomes `a_x2b_b`."""
    return re.sub(r"[^\w.\- /]|(?<![^/])[/.]|/$", lambda match: f"_x{ord(match[0]):02x}_", key)


def flatten(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Dotted keys and their text. A value past MLflow's limit continues under `KEY.part2` and so on."""
    for name, value in dotted(values):
        key, text = safe_key(name), hide_passwords(str(value))
        for part, start in enumerate(range(0, len(text) or 1, LONGEST_VALUE), 1):
            yield key if part == 1 else f"{key}.part{part}", text[start : start + LONGEST_VALUE]


def whole_value(values: Mapping[str, str], key: str) -> str:
    """Joins what `flatten` cut up. Empty if there is no such key."""
    parts = itertools.takewhile(values.__contains__, (f"{key}.part{part}" for part in itertools.count(2)))
    return values.get(key, "") + "".join(values[part] for part in parts)


def metric_entries(by_step: Mapping[int, Mapping[str, float | None]]) -> list[Metric]:
    """An undefined figure is left out. An infinite one is logged as NaN, since MLflow would store 1.8e308."""
    now = int(time.time() * 1000)
    return [
        Metric(safe_key(name), value if math.isfinite(value) else math.nan, now, step)
        for step, metrics in by_step.items()
        for name, value in sorted(metrics.items(), key=lambda pair: listing_order(pair[0]))
        if value is not None
    ]


@dataclass(frozen=True)
class TrackedRun:
    """The MLflow run `id`, reached through `client`."""

    client: MlflowClient
    id: str

    def log_metrics(self, metrics: Mapping[str, float | None], step: int = 0) -> None:
        """Logs `metrics` at one `step`."""
        self.log_curves({step: metrics})

    def log_curves(self, by_step: Mapping[int, Mapping[str, float | None]]) -> None:
        """Logs the metrics of several steps in one batch."""
        self.client.log_batch(self.id, metrics=metric_entries(by_step))

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Sets `tags`, with nested ones under dotted keys."""
        self.client.log_batch(self.id, tags=[RunTag(key, text) for key, text in flatten(tags)])

    def log_result(self, metrics: Mapping[str, float | None], tags: Mapping[str, Any]) -> None:
        """Logs `metrics` and `tags` in one batch, with the headline figures and the description that follow."""
        before, new = self.client.get_run(self.id).data, dict(flatten(tags))
        latest = before.metrics | dict(metrics)
        new |= headline_tags(latest, before.tags | new)
        new |= description_tags(before.tags, new)
        self.client.log_batch(
            self.id,
            metrics=metric_entries({0: headline_metrics(latest, before.tags) | dict(metrics)}),
            tags=[RunTag(*pair) for pair in new.items()],
        )

    def last_step(self, metric: str) -> int:
        """The highest step at which `metric` was logged, or -1."""
        return max((entry.step for entry in self.client.get_metric_history(self.id, metric)), default=-1)

    def attach(self, *files: Path) -> None:
        """Logs `files` as artifacts."""
        for file in files:
            self.client.log_artifact(self.id, str(file))

    def end(self, status: str) -> None:
        """Ends the run as FINISHED, FAILED or KILLED."""
        self.client.set_terminated(self.id, status)


class Store:
    """The MLflow store and experiment that `tracking` names. Both are created if they do not exist."""

    def __init__(self, tracking: Tracking) -> None:
        self.uri, self.patience = tracking.address(), tracking.patience
        configure_mlflow()
        seconds = tracking.patience if os.environ.get(REACHED) == hide_passwords(self.uri) else 0
        try:
            client, self.experiment = with_retries(partial(_open, self.uri, tracking.experiment), "MLflow", seconds)
        # Each kind of store fails in its own driver's words.
        except Exception as error:
            raise InputError(
                f"the MLflow store at {self.uri} cannot be used: {first_line(underlying_error(error))}\n"
                "Correct tracking.uri, such as sqlite:///mlflow.db or http://HOST:5000, or tracking.experiment."
            ) from error
        os.environ[REACHED] = hide_passwords(self.uri)
        self.client = cast(MlflowClient, RetryingClient(client, tracking.patience))

    def start(
        self,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, Any],
        metrics: Mapping[str, float] | None = None,
        numbered: bool = False,
    ) -> TrackedRun:
        """Creates a run called `name`. If it is `numbered`, it gets a number when another run has that name."""
        params, tags, file = dict(flatten(params)), dict(flatten(tags)), sqlite_file(self.uri)
        tags |= source_tags(tags) | headline_tags({}, tags) | description_tags({}, tags)
        with FileLock(f"{file}.lock") if numbered and file else nullcontext():
            name = unused_name(self.client, self.experiment, hide_passwords(name)) if numbered else name
            run_id = self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id
        self.client.log_batch(run_id, metric_entries({0: metrics or {}}), [Param(*pair) for pair in params.items()])
        log_bars(self.client, run_id, params, tags)
        return TrackedRun(self.client, run_id)

    def find(self, tags: Mapping[str, str], status: str | None = None) -> list[TrackedRun]:
        """The runs with these `tags` and `status`. The tags go into the query unescaped, so never pass user text."""
        terms = [f"tags.`{key}` = '{value}'" for key, value in tags.items()]
        query = " and ".join([*terms, f"status = '{status}'"] if status else terms)
        return [TrackedRun(self.client, run.info.run_id) for run in self.client.search_runs([self.experiment], query)]

    def reopen(self, run_id: str) -> TrackedRun | None:
        """The run, marked as running again, or None if it is not in this store."""
        try:
            if self.client.get_run(run_id).info.lifecycle_stage != "active":
                return None
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        self.client.update_run(run_id, status="RUNNING")
        return TrackedRun(self.client, run_id)


def configure_mlflow() -> None:
    """Keeps MLflow's notices off the terminal, and shortens its wait for a server."""
    for library in ("mlflow", "alembic"):
        logging.getLogger(library).setLevel(logging.WARNING)
    # These print a traceback for each error that they go on to raise.
    for library in ("mlflow.store.db.utils", "sqlalchemy.pool"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # MLflow would try an absent server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")


def active_experiments(client: MlflowClient) -> list[Experiment]:
    """The experiments that have not been deleted."""
    return list(client.search_experiments(max_results=MOST_EXPERIMENTS))


def all_runs(client: MlflowClient, query: str) -> Iterator[Run]:
    """The runs that match `query`, in every experiment, and even if deleted."""
    experiments = [each.experiment_id for each in client.search_experiments(ViewType.ALL, max_results=MOST_EXPERIMENTS)]
    token = None
    while True:
        yield from (page := client.search_runs(experiments, query, ViewType.ALL, page_token=token))
        if not (token := page.token):
            return


def _open(uri: str, experiment: str) -> tuple[MlflowClient, str]:
    if (file := sqlite_file(uri)) is None:
        client = MlflowClient(uri)
        return client, _experiment(client, experiment, None)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        if not file.exists():
            _create(file)
        client = MlflowClient(uri)
        return client, _experiment(client, experiment, (file.parent / "mlruns").as_uri())


def _create(file: Path) -> None:
    """Builds the tables aside and then renames, so that no process ever opens a half-built store."""
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=f"{file.name}.") as folder:
        draft = Path(folder) / file.name
        # MLflow keeps its connections open, and Windows cannot rename an open file.
        with _syncing_once(draft):
            MlflowClient(sqlite_uri(draft))._tracking_client.store.engine.dispose()
        draft.rename(file)


@contextmanager
def _syncing_once(draft: Path) -> Iterator[None]:
    """SQLite would wait for the disk after each of MLflow's hundreds of steps, though a draft cut short is not used."""

    def skip_waiting(connection: Connection) -> None:
        if connection.engine.url.database == str(draft):
            connection.connection.cursor().execute("PRAGMA synchronous=OFF")

    event.listen(Engine, "engine_connect", skip_waiting)
    try:
        yield
    finally:
        event.remove(Engine, "engine_connect", skip_waiting)
    with draft.open("r+b") as built:
        os.fsync(built.fileno())


def _experiment(client: MlflowClient, name: str, artifacts: str | None) -> str:
    if (found := client.get_experiment_by_name(name)) is None:
        try:
            return client.create_experiment(name, artifacts, SHOW_AS_TRAINING | {VIEW_TAG: saved_view()})
        except MlflowException:
            # Another worker may have made it since.
            if (found := client.get_experiment_by_name(name)) is None:
                raise
    if found.lifecycle_stage != "active":
        raise ValueError(f"its experiment {name!r} has been deleted")
    return str(found.experiment_id)
