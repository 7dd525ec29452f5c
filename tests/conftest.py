import atexit
import gc
import os
import socket
from pathlib import Path

import pytest
import torch

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["FOXHUNT_CACHE"] = "off"
# DQN's kernel takes seconds to compile, so the workers, their subprocesses and later runs of the tests share it.
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".numba_cache")
# No test may reach a real cloud, or a metadata address, whatever keys this machine has.
for name in [name for name in os.environ if name.startswith(("AWS_", "RUNPOD_", "MLFLOW_TRACKING_"))]:
    del os.environ[name]
os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull)
# Nothing listens on this socket. It is also the proxy for HTTPS, in case a test unsets an address and gets the default.
CLOSED = socket.socket()
CLOSED.bind(("127.0.0.1", 0))
ADDRESSES = ("AWS_ENDPOINT_URL", "RUNPOD_API_URL", "https_proxy", "HTTPS_PROXY")
os.environ |= dict.fromkeys(ADDRESSES, f"http://127.0.0.1:{CLOSED.getsockname()[1]}")
os.environ |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if not torch.cuda.is_available():
    # Triton reads this when it is first imported, which Lightning does.
    os.environ["TRITON_INTERPRET"] = "1"
# Python's default looks for garbage so often that it slows the tests down.
gc.set_threshold(50_000)
# Triton reports each object that is still frozen at exit as a leak.
atexit.register(gc.unfreeze)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Fail unless tests ran, on a GPU.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu") and not torch.cuda.is_available():
        for item in items:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Hides from the garbage collector what imports and earlier tests have left alive.

    A study collects garbage after each pack, and would go through all of it every time.
    """
    gc.collect()
    gc.freeze()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if (
        session.config.getoption("--gpu")
        and reporter
        and not hasattr(session.config, "workerinput")
        and not (session.exitstatus or reporter.stats.get("passed"))
    ):
        reporter.write_line("\nerror: no test ran on a GPU.")
        session.exitstatus = 1


def pytest_configure(config):
    # In pyproject.toml, this would import Lightning before the lines above have run.
    config.addinivalue_line("filterwarnings", "ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning")


@pytest.fixture(autouse=True)
def exact_products():
    """A run on a card switches the whole process to TF32, which would reach whichever tests came next."""
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("highest")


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


@pytest.fixture(scope="session")
def manual_models(tmp_path_factory):
    """The folder of the manual's example models, which can be imported."""
    from tests.manual import ROOT, blocks

    folder = tmp_path_factory.mktemp("manual")
    for language, text in blocks(ROOT / "docs" / "extending.md"):
        if language == "python":
            (folder / text.partition("\n")[0].removeprefix("# ")).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture
def runpod(monkeypatch):
    from tests.pretending import KEY, Runpod, http_server

    with http_server(service := Runpod()) as address:
        monkeypatch.setenv("RUNPOD_API_URL", address)
        monkeypatch.setenv("RUNPOD_API_KEY", KEY)
        monkeypatch.setattr("foxhunt_lit.hosts.runpod.PAUSE_SECONDS", 0.01)
        yield service
