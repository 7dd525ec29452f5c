"""Every file that vendors really wrote, against the readings in its folder's manifest."""

import json
import os
from datetime import datetime
from pathlib import Path

import pytest

from tests.making import read_run

MANIFEST = Path(os.environ.get("TEST_DATA_DIR", "absent"), "MANIFEST.json")
ENTRIES = json.loads(MANIFEST.read_text())["files"] if MANIFEST.exists() else []
LOBSTER = "book/AMZN_2012-06-21_34200000_57600000_message_5.csv.gz"


def to_the_nanosecond(time):
    return datetime.fromisoformat(time), time.partition(".")[2].partition("+")[0].rstrip("0")


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_it_reads_to_its_known_values_or_is_refused_with_the_cause(foxhunt, entry):
    status, out, error = foxhunt("inspect", MANIFEST.parent / entry["file"], "--json")
    expected = entry["expected"]
    if expected.get("first_ts", "") is None:
        assert (status, ("cannot be read as a time" if expected["rows"] else "has no rows") in error) == (2, True)
        return
    assert status == 0, error
    symbols = json.loads(out)["symbols"]
    by_symbol = expected.get("by_symbol") or dict.fromkeys(symbols, expected)
    assert sum(facts["rows"] for facts in symbols.values()) == expected["rows"]
    for symbol, known in by_symbol.items():
        for key in ("rows", "first_close", "last_close", "volume_sum"):
            assert symbols[symbol][key] == (known[key] and pytest.approx(known[key], rel=1e-9)), key
        for key in ("first_ts", "last_ts"):
            assert to_the_nanosecond(symbols[symbol][key]) == to_the_nanosecond(known[key])


def test_tlob_trains_on_the_lobster_sample_and_pays_its_real_spread(foxhunt, real_data):
    short = ["folds.count=1", "trainer.max_epochs=2", "model.steps_per_epoch=2048"]
    status, out, error = foxhunt("train", "model=tlob", f"data.path={real_data / LOBSTER}", *short, "out=run")
    assert status == 0, error
    assert "book/ask_size_5" in Path("run/config.yaml").read_text()
    assert "half spread from the book" in out
    assert read_run("run")[0]["costs"][0]["tick_size"] == 0.01
