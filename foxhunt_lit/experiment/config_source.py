"""Reads YAML config files so that symbols stay text. YAML alone reads 0700 as the number 448, and ON as true."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from foxhunt_lit.experiment.symbol_keys import BY_SYMBOL, SYMBOL_VALUES, KeyPath, token

TEXT, NULL, MERGE, MAPPING = (f"tag:yaml.org,2002:{name}" for name in ("str", "null", "merge", "map"))


class FileConfigSource(file_config_source.FileConfigSource):
    """It has the name of Hydra's own class, since Hydra accepts no other for `file://` when a launcher's job starts."""

    def load_config(self, config_path: str) -> ConfigResult:
        if not self.is_config(config_path):
            return super().load_config(config_path)
        file = Path(self.path, self._normalize_file_name(config_path))
        # Hydra changes the config that it is given.
        return deepcopy(_parsed(self.provider, self.path, config_path, file, file.read_text(encoding="utf-8")))


@contextmanager
def symbols_as_text() -> Iterator[None]:
    """Has Hydra read its files through `FileConfigSource`, and then leaves Hydra as it was."""
    Plugins.instance()
    sources = SourcesRegistry.instance().types
    before, sources["file"] = sources["file"], FileConfigSource
    try:
        yield
    finally:
        sources["file"] = before


@lru_cache(maxsize=256)
def _parsed(provider: str, folder: str, config_path: str, file: Path, text: str) -> ConfigResult:
    """Hydra asks for each file twice in a run, and again for every run of a grid. It is parsed once for each `text`."""
    source = file_config_source.FileConfigSource(provider, folder)
    with file.open(encoding="utf-8") as stream:
        document = yaml.compose(stream, yaml.SafeLoader)
    header = source._get_header_dict(text)
    # Unless its header says otherwise, a file's keys lie in the section that its folder is named after.
    package = header.get("package") or ".".join(Path(config_path).parent.parts[:1])
    section = tuple(part for part in package.split(".") if part not in ("", "_global_"))
    if document is None or not _keep_symbols(document, section):
        return source.load_config(config_path)
    config = OmegaConf.create(yaml.serialize(document))
    return ConfigResult(provider=provider, path=source.full_path(), config=config, header=header)


def _keep_symbols(node: yaml.Node, path: KeyPath) -> bool:
    """Marks the symbols within `node` as text, and spells keys as the command line does. Returns whether it has any."""
    if SYMBOL_VALUES.fullmatch(".".join(path)):
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        names = [each for each in items if isinstance(each, yaml.ScalarNode) and (each is not node or each.tag != NULL)]
        for name in names:
            name.tag, name.style = TEXT, "'"
        return bool(names)
    if not isinstance(node, yaml.MappingNode):
        return False
    if path not in BY_SYMBOL:
        return sum(_keep_symbols(value, (*path, str(key.value))) for key, value in node.value) > 0
    for index, (key, value) in enumerate(node.value):
        if isinstance(key, yaml.ScalarNode) and key.tag != MERGE:
            if path[1] == "symbols" and isinstance(value, yaml.ScalarNode) and value.tag != NULL:
                value = yaml.MappingNode(MAPPING, [(yaml.ScalarNode(TEXT, "preset"), value)])
            node.value[index] = yaml.ScalarNode(TEXT, token(key.value)), value
    return bool(node.value)
