import json

import optuna
import pytest

from foxhunt_lit import BarFiles, Folds, Market, Synthetic
from foxhunt_lit.experiment.config import RunConfig, TrainerSettings
from foxhunt_lit.experiment.overrides import compose, shipped
from foxhunt_lit.models.factory import defaults_of, model_called
from foxhunt_lit.tracking.address import Tracking
from foxhunt_lit.tuning.space import Space
from foxhunt_lit.tuning.study_config import StudyConfig
from tests.making import EVERY_MODEL


def parse(*arguments):
    return RunConfig.parse(compose("train", arguments))


def test_the_yaml_files_show_the_defaults_that_python_has():
    config = parse()
    assert (config.data, config.folds, config.market) == (BarFiles(), Folds(), Market())
    assert (TrainerSettings(**compose("train", [])["trainer"]), config.tracking) == (TrainerSettings(), Tracking())
    assert parse("data=synthetic").data == Synthetic()


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_each_models_yaml_file_shows_its_defaults(name):
    shown, kind = compose("train", [f"model={name}"])["model"], model_called(name, "model")
    assert shown.pop("_target_") == f"foxhunt_lit.{kind.__name__}"
    assert shown == json.loads(json.dumps(defaults_of(kind)))


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_each_model_has_a_page_and_a_valid_search_space(name):
    assert (shipped("conf").parent / "docs" / "models" / f"{name}.md").is_file()
    space = Space.load(name)
    plan = StudyConfig.make(
        compose("train", [f"model={space.model}", "data=synthetic", "data.bars=2000", "data.bar_size=1d"]), space, []
    )
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for trial in (study.ask() for _ in range(10)):
        space.draw(trial, plan.fixed)
        assert plan.config_of(trial.params).model_name == name


@pytest.mark.parametrize("group", ["market", "experiment", "model", "data"])
def test_every_preset_is_valid_and_reads_back_from_its_resolved_form(group):
    for preset in (shipped("conf") / group).glob("*.yaml"):
        config = parse(f"{group}={preset.stem}")
        assert RunConfig.parse(config.resolved()) == config
        assert config.market.fee_bps + config.market.fee_per_contract > 0


@pytest.mark.parametrize("text", ["my bars (1).csv", "a=b,c.csv", "6E1", "it's", "日経.csv", "${x}", "[a]\\", "true"])
def test_names_and_paths_stay_text(text):
    config = parse(f"data.path={text}", f"tracking.experiment={text}")
    assert str(config.data.path) == config.tracking.experiment == text


def test_a_config_file_is_read_as_it_is_now_whatever_was_composed_before(tmp_path):
    (file := tmp_path / "market" / "mine.yaml").parent.mkdir()
    for fee in (3, 7):
        file.write_text(f"defaults: [crypto]\nfee_bps: {fee}\n")
        expected = compose("backtest", ["market=crypto"])["market"] | {"fee_bps": fee}
        assert compose("backtest", ["market=mine", "market.fee_bps=1"], tmp_path)["market"] == expected | {"fee_bps": 1}
        assert compose("backtest", ["market=mine"], tmp_path)["market"] == expected
