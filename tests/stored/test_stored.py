"""What earlier releases wrote. These archives never change."""

import re
import tarfile
from pathlib import Path

import pandas
import pytest
import torch

from tests.making import read_run, read_study, tracked_runs
from tests.stored.write import NOWHERE, STUDY, relocate

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
PANELS = sorted(Path(__file__).parent.glob("panels/*.tar.xz"))
OLD_PANEL = Path(__file__).parent / "panels" / "averaged.tar.xz"


def unpack(archive):
    with tarfile.open(archive) as packed:
        packed.extractall(filter="data")
    relocate(Path(), NOWHERE, str(Path.cwd()))


@pytest.mark.parametrize("archive", [*ARCHIVES, *PANELS], ids=lambda archive: archive.name)
def test_it_predicts_resumes_compares_and_carries_a_study_on(foxhunt, archive):
    unpack(archive)
    for name in ("agent", "forecaster"):
        assert foxhunt("predict", name, "bars.parquet", "--out", f"{name}-now.parquet")[0] == 0
        then, now = (pandas.read_parquet(f"{name}{when}.parquet") for when in ("", "-now"))
        pandas.testing.assert_frame_equal(now[then.columns], then, atol=1e-6)

        assert foxhunt("train", f"resume=stopped-{name}")[0] == 0
        whole, resumed = (
            pandas.read_parquet(f"{each}/curves.parquet").query("name == 'train/loss'")
            for each in (name, f"stopped-{name}")
        )
        pandas.testing.assert_frame_equal(resumed.reset_index(drop=True), whole.reset_index(drop=True), rtol=1e-3)
        assert read_run(f"stopped-{name}")[0]["verdict"]["trials_counted"] == 5
    assert foxhunt("compare", "agent", "forecaster", "study")[0] == 0

    before = read_study()
    assert foxhunt("train", *STUDY, "study.trials=3")[0] == 0
    assert (read_study()["trials"][:2], read_study()["holdout_openings"]) == (before["trials"], 2)
    assert len(tracked_runs()[1]) == 10


def test_figures_from_the_old_arithmetic_say_so_wherever_they_are_shown_and_are_never_rewritten(foxhunt):
    def says_so(*arguments):
        status, out, error = foxhunt(*arguments)
        assert status == 0, error
        return "old arithmetic" in out + error

    unpack(OLD_PANEL)
    folders = ("agent", "study/holdout/1", "study/trials")
    stored = {file: file.read_bytes() for name in folders for file in Path(name).glob("[!.]*.*")}
    assert says_so("train", "resume=agent")
    assert says_so("train", "resume=stopped-agent")
    assert read_run("stopped-agent")[0]["arithmetic"] == "account"
    assert says_so("compare", "agent", "stopped-agent", "--out", "both.html")
    assert "agent (old arithmetic)" in Path("both.html").read_text()
    for trials in (2, 3):
        assert says_so("train", *STUDY, f"study.trials={trials}")
        assert "the scores of 2 trials (0, 1) come from the old arithmetic" in Path("study/report.html").read_text()
    assert {file: file.read_bytes() for file in stored} == stored


def test_one_symbol_with_one_seed_had_no_old_arithmetic(foxhunt):
    unpack(ARCHIVES[-1])
    assert "old arithmetic" not in "".join(foxhunt("compare", "agent", "forecaster", "study")[1:])


def test_what_a_later_release_wrote_is_refused(foxhunt):
    def refused(*arguments):
        status, _, error = foxhunt(*arguments)
        return status == 2 and "has format 99" in error

    unpack(ARCHIVES[-1])
    for file in ("stopped-agent/checkpoints/last.ckpt", "agent/model.pt"):
        torch.save(torch.load(file) | {"format_version": 99}, file)
    for file in map(Path, ("forecaster/summary.json", "stopped-forecaster/config.yaml", "study/study.yaml")):
        file.write_text(re.sub(r'(format_version"?: )1', r"\g<1>99", file.read_text()))
    assert refused("train", "resume=stopped-agent")
    assert refused("train", "resume=stopped-forecaster")
    assert refused("predict", "agent", "bars.parquet", "--out", "new.csv")
    assert refused("compare", "agent", "forecaster")
    assert refused("train", *STUDY)
