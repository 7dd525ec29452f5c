import json
import subprocess
import sys
from pathlib import Path

TEXT = "time,symbol,open,high,low,close\n2024-01-02 10:00,[red]A\x1b,1,2,1,2\n2024-01-02 11:00,[red]A\x1b,2,3,2,3\n"


def test_json_is_all_that_standard_output_holds(foxhunt):
    Path("my bars (1).csv").write_text(TEXT)
    status, out, _ = foxhunt("inspect", "my bars (1).csv", "--json", "data.timezone=Asia/Tokyo")
    report = json.loads(out)
    assert status == 0
    assert report["symbols"]["[red]A\x1b"] == {
        "rows": 2,
        "first_ts": "2024-01-02T01:00:00+00:00",
        "last_ts": "2024-01-02T02:00:00+00:00",
        "first_close": 2,
        "last_close": 3,
        "volume_sum": 0,
        "bars_per_year": 8766,
    }
    assert "no volume column" in report["warnings"][0]


def test_the_table_shows_a_symbol_as_text_and_says_how_times_were_read(foxhunt):
    Path("a.csv").write_text(TEXT)
    out = foxhunt("inspect", "a.csv")[1]
    assert "[red]A\\x1b" in out
    assert "taken as UTC" in out


def test_help_and_inspect_load_no_heavy_library(tmp_path):
    (tmp_path / "a.csv").write_text(TEXT)
    for arguments in (["--help"], ["train", "--help"], ["inspect", "a.csv"]):
        command = [sys.executable, "-X", "importtime", "-c", "from foxhunt_lit.cli import main; main()", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "typer" in loaded
        assert not loaded & {"torch", "lightning", "mlflow"}
