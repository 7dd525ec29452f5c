import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.making import QUICK, read_run


def test_the_wheel_trains_away_from_the_checkout(tmp_path):
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        Path(__file__).parents[1],
    ]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import foxhunt_lit.cli as cli; print(cli.__file__); cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "train", "-m", "sweep=ppo", "study.trials=2", *QUICK, "out=study"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert read_run(tmp_path / "study" / "holdout" / "1")[0]["data"]["name"] == "nasdaq"
