"""Where runs are tracked. Finding that out does not need MLflow."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from foxhunt_lit.settings import Name, Settings, Url

SQLITE = "sqlite:///"


def sqlite_uri(path: Path) -> str:
    return SQLITE + str(path).replace("%", quote("%")).replace("?", quote("?"))


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).absolute() if uri.startswith(SQLITE) else None


class Tracking(Settings):
    uri: Url | None = None
    experiment: Name = "foxhunt"
    run_name: Name | None = None

    def address(self) -> str:
        """`uri`, else MLFLOW_TRACKING_URI, else mlflow.db in the current folder, which is what `mlflow ui` opens."""
        uri = self.uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
        return sqlite_uri(file) if "?" not in uri and (file := sqlite_file(uri)) else uri
