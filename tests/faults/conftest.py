"""`make faults`. Commands are forks of a process that has done the imports, so a random moment falls in their work."""

import multiprocessing

import pytest

from tests.faults.commands import Command


@pytest.fixture
def start(tmp_path, monkeypatch, empty_store):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlflow.db").write_bytes(empty_store)
    multiprocessing.set_forkserver_preload(
        ["foxhunt_lit.tuning.sweeper", "foxhunt_lit.cli", "mlflow.pyfunc", "arch.bootstrap", "tests.faults.commands"]
    )
    started = []

    def command(*arguments, folder=tmp_path):
        started.append(Command(arguments, folder, tmp_path / f"output-{len(started)}.txt"))
        return started[-1]

    yield command
    for each in started:
        each.process.kill()
        assert "Traceback" not in each.output, each.output
