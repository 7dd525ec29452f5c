import os
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["FOXHUNT_CACHE"] = "off"
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture
def real_data():
    """The folder of real market files, which belong to others and are not in the repository."""
    if "TEST_DATA_DIR" not in os.environ:
        pytest.skip("TEST_DATA_DIR is not set")
    return Path(os.environ["TEST_DATA_DIR"])


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to make its tables, so they are made once and copied."""
    from foxhunt_lit.tracking.store import _create

    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    _create(file)
    return file.read_bytes()


@pytest.fixture
def foxhunt(tmp_path, monkeypatch, capsys, empty_store):
    """Runs the command in this process, in a folder of its own: (exit status, standard output, standard error)."""
    from foxhunt_lit.cli import main

    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlflow.db").write_bytes(empty_store)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["foxhunt", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capsys.readouterr())

    return run
