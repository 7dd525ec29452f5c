import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.faults.commands import RUN, SWEEP, epochs_saved
from tests.making import SMALL, read_study, states_of, wait_until
from tests.servers import postgres_server, tracking_server


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with tracking_server(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture
def tracked(mlflow, request):
    """The settings that track to the server, and a check that it has each epoch of so many finished runs, once."""
    name = request.node.name

    def assert_whole(count):
        client = MlflowClient(mlflow.address)
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert (len(runs), "RUNNING" in {run.info.status for run in runs}) == (count, False)
        for run in runs:
            steps = sorted(entry.step for entry in client.get_metric_history(run.info.run_id, "train/loss"))
            assert steps == list(
                range(
                    int(run.data.params["trainer.max_epochs"])
                    if steps and run.info.status == "FINISHED"
                    else len(steps)
                )
            )

    return [f"tracking.uri={mlflow.address}", f"tracking.experiment={name}"], assert_whole


def test_a_run_trains_to_its_end_without_mlflow_and_its_curves_follow(start, mlflow, tracked):
    command = start(*RUN, *tracked[0], "trainer.max_epochs=200")
    wait_until(lambda: epochs_saved("run"))
    with mlflow.away():
        assert epochs_saved("run") < 200
        wait_until(lambda: "Waiting for it" in command.output)
        assert epochs_saved("run") == 200
    assert command.wait() == 0, command.output
    tracked[1](1)


def test_a_run_that_runs_out_of_patience_is_finished_by_resuming(start, mlflow, tracked):
    command = start(*RUN, *tracked[0], "trainer.max_epochs=200", "tracking.patience=1")
    wait_until(lambda: epochs_saved("run"))
    with mlflow.away():
        assert (command.wait(), "resume=run" in command.output, epochs_saved("run")) == (1, True, 200)
    assert start("train", "resume=run", tracked[0][0]).wait() == 0
    tracked[1](1)


def test_a_grid_waits_for_mlflow_between_its_runs(foxhunt, mlflow, tracked, monkeypatch):
    with ExitStack() as outage:
        monkeypatch.setattr("foxhunt_lit.experiment.record.show", lambda *_: outage.enter_context(mlflow.away()))
        monkeypatch.setattr("foxhunt_lit.terminal.warn", lambda text: "Waiting for it" in text and outage.close())
        assert foxhunt("train", "-m", *SMALL, *tracked[0], "seed=0,5")[0] == 0
    tracked[1](2)


def test_a_study_outlasts_an_outage_of_mlflow(start, mlflow, tracked):
    command = start(*SWEEP, *tracked[0])
    wait_until(Path("study/trials").exists)
    with mlflow.away():
        wait_until(lambda: "Waiting for it" in command.output)
    assert command.wait() == 0, command.output
    tracked[1](14)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_study_outlasts_an_outage_of_postgresql(start, mlflow, tracked, workers):
    with postgres_server() as postgres:
        command = start(*SWEEP, *tracked[0], f"study.storage={postgres.address}", f"study.workers={workers}")
        wait_until(lambda: "best so far" in command.output)
        with postgres.away():
            wait_until(lambda: "Waiting for it" in command.output or not command.process.is_alive())
            time.sleep(3)
        assert command.wait() == 0, command.output
    assert (len(states_of(read_study())), set(states_of(read_study()))) == (12, {"COMPLETE", "PRUNED"})
    tracked[1](14)
