"""Studies whose trials train at the same time, beside the same studies with trials that take turns."""

import pytest

from foxhunt_lit.tuning import pack
from tests.making import NETWORK, read_study

DATA = ["data=synthetic", "data.bars=1500", "data.strength=0.6", "folds.count=2", "trainer.max_epochs=5"]
SETTINGS = [f"model.{key}={value}" for key, value in NETWORK.items() if key != "width"]
SEARCH = ["model.lr=interval(0.001,0.03)", "model.width=4,8", "study.sampler=random", "study.rungs=[0.2,0.6]"]


def run_study(foxhunt, monkeypatch, out, together, *settings):
    """Returns the trials, and how many fits a Trainer ran for them."""
    fits, fit = [], pack.fit

    def counted(*arguments, **options):
        fits.append(None)
        return fit(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pack, "fit", counted)
        patch.setattr(pack, "CONCURRENT_ON", ("cpu", "cuda") if together else ())
        status, _, errors = foxhunt("train", "-m", *DATA, *SETTINGS, *SEARCH, *settings, f"out={out}")
    assert status == 0, errors
    return read_study(out)["trials"], len(fits), errors


def assert_same_trials(ours, theirs, rel):
    assert [each["state"] for each in ours] == [each["state"] for each in theirs]
    assert {each["state"].lower() for each in ours} == {"complete", "pruned"}
    for one, other in zip(ours, theirs, strict=True):
        assert one["params"] == other["params"]
        defined = [{name: value for name, value in (each.get("test") or {}).items() if value} for each in (one, other)]
        assert defined[0] == pytest.approx(defined[1], rel=rel)
