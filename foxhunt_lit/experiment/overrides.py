"""Between the user's `key=value` arguments and Hydra."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from foxhunt_lit.errors import InputError
from foxhunt_lit.settings import suggest
from foxhunt_lit.terminal import hide_passwords

PACKAGE = Path(__file__).resolve().parents[1]
GROUPS = ("model", "data", "folds", "market", "trainer", "tracking", "experiment", "study.sampler", "study.pruner")
CLASS_PATH = re.compile(r"(\w+\.)+[A-Z]\w*")
TEXT_KEYS = re.compile(
    r"market\.session|model\.([\w.]+\.)?(log|target)|out|resume|sweep|study\.(name|storage)|tracking\.(?!patience)\w+|"
    r"data\.(path|symbol|time_format|start|end|columns\.\w+)|folds\.test_start"
)


def shipped(folder: str) -> Path:
    """A folder that lies inside an installed package, and beside the package in a checkout."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parent / folder


def quoted(text: str) -> str:
    """A value that Hydra takes as this very text."""
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(literal, Quote.single).with_quotes()


def for_hydra(argument: str, multirun: bool = False) -> str:
    """Quotes names and paths, which Hydra would choke on or take for numbers, and leaves unknown keys to our checks."""
    key, equals, value = argument.partition("=")
    name = key.lstrip("+")
    if not equals or key.startswith(("-", "~", "hydra.")) or "/" in key or "@" in key:
        return argument
    if name == "model":
        # A class's path stands for a YAML file that names it and leaves its defaults alone.
        for path in filter(CLASS_PATH.fullmatch, value.split(",")):
            ConfigStore.instance().store(path, {"_target_": path}, group="model")
    if name in GROUPS:
        return f"{name.replace('.', '/')}={value}"
    if hide_passwords(value) != value and not value.startswith("${"):
        # Hydra and its launchers write their arguments to disk. The environment is passed on, and never saved.
        os.environ[variable := f"FOXHUNT_{name.upper().replace('.', '_')}"] = value.strip("'\"")
        return f"++{name}=${{oc.env:{variable}}}"
    is_list = name == "data.symbol" and value.startswith("[")
    is_syntax = value == "null" or value.startswith(("'", '"')) or is_list or (multirun and "," in value)
    return f"++{name}={quoted(value) if TEXT_KEYS.fullmatch(name) and not is_syntax else value}"


def as_typed(argument: str) -> str:
    """Undoes `for_hydra`, for showing a command."""
    key, _, value = argument.removeprefix("++").partition("=")
    if secret := re.fullmatch(r"\$\{oc\.env:(FOXHUNT_\w+)\}", value):
        return f"{key}={hide_passwords(os.environ[secret[1]])}"
    return f"{key}={value[1:-1]}" if for_hydra(f"{key}={value[1:-1]}") == argument else argument.removeprefix("++")


def asks_for_a_study(sweep: str | None, given: Iterable[str]) -> bool:
    return sweep is not None or any(key.startswith(("study.", "study/")) for key in given)


def keys_of(arguments: Iterable[str]) -> list[str]:
    return [argument.partition("=")[0].lstrip("+~") for argument in arguments]


def to_plain(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def compose(name: str, arguments: Iterable[str]) -> dict[str, Any]:
    return compose_lines(name, [for_hydra(argument) for argument in arguments])


def compose_lines(name: str, lines: Iterable[str]) -> dict[str, Any]:
    """From arguments that are already in Hydra's own syntax."""
    with hydra_errors(), hydra.initialize_config_dir(str(shipped("conf")), version_base="1.3"):
        return to_plain(hydra.compose(name, list(lines)))


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Words Hydra's complaints as bad input."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not group:
            raise InputError(str(error).partition("\n")[0]) from error
        known = error.options or [file.stem for file in (shipped("conf") / group).glob("*.yaml")]
        raise InputError(
            f"there is no {group} called {name}.\n{suggest(name, known, group.replace('/', '.') + '=')}"
        ) from error
    except OverrideParseException as error:
        raise InputError(
            f"{error.override.lstrip('+')} cannot be read as a setting.\n"
            "Write KEY=VALUE, a list as KEY=[a,b], and odd text in quotes: \"KEY='a (b)'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(str(error).replace("++", "").strip().partition("\n    full_key")[0]) from error
