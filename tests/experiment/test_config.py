import inspect

import pytest

from foxhunt_lit import PPO, BarFiles, Folds, Market, Synthetic
from foxhunt_lit.experiment.config import RunConfig, TrainerSettings
from foxhunt_lit.experiment.overrides import compose, shipped
from foxhunt_lit.tracking.address import Tracking


def parse(*arguments):
    return RunConfig.parse(compose("train", arguments))


def test_the_yaml_files_show_the_defaults_that_python_has():
    config = parse()
    assert (config.data, config.folds, config.market) == (BarFiles(), Folds(), Market())
    assert (config.trainer, config.tracking) == (TrainerSettings(), Tracking())
    assert parse("data=synthetic").data == Synthetic()
    shown, parameters = compose("train", [])["model"], inspect.signature(PPO).parameters
    assert shown.pop("_target_") == "foxhunt_lit.PPO"
    assert shown == {
        name: each.default for name, each in parameters.items() if name not in ("seeds", "market", "environment")
    }


@pytest.mark.parametrize("group", ["market", "experiment", "model", "data"])
def test_every_preset_is_valid_and_reads_back_from_its_resolved_form(group):
    for preset in (shipped("conf") / group).glob("*.yaml"):
        config = parse(f"{group}={preset.stem}")
        assert RunConfig.parse(config.resolved()) == config
        assert config.market.fee_bps > 0


@pytest.mark.parametrize("text", ["my bars (1).csv", "a=b,c.csv", "6E1", "it's", "日経.csv", "${x}", "[a]\\", "true"])
def test_names_and_paths_stay_text(text):
    config = parse(f"data.path={text}", f"tracking.experiment={text}")
    assert str(config.data.path) == config.tracking.experiment == text
