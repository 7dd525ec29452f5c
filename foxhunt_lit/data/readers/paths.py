"""From a file, folder or glob to the files that it means."""

import glob
import importlib.util
import re
from pathlib import Path

from foxhunt_lit.errors import InputError

SUFFIX = re.compile(r"\.(parquet|pq|csv|txt)(\.gz)?$", re.IGNORECASE)
# A year alone counts only after a name: 2002.csv may be a ticker.
DATE = re.compile(r"([-_. ]+|^(?=\d{4}[-_.]?\d\d[-_.]?\d\d|\d{4}[-_.]\d\d))(19|20)\d\d([-_.]?\d\d){0,2}(?![0-9A-Za-z])")


def sample_file() -> Path:
    """NASDAQ Composite daily bars, found without importing `arch`, which takes seconds."""
    spec = importlib.util.find_spec("arch")
    if spec is None or spec.origin is None:
        raise InputError("the sample series comes with the arch package.\nInstall it, or pass data.path=FILE.")
    return Path(spec.origin).parent / "data" / "nasdaq" / "nasdaq.csv.gz"


def find_files(pattern: Path) -> list[Path]:
    try:
        return _matching(pattern.expanduser())
    except (OSError, RuntimeError) as error:
        raise InputError(f"{pattern} cannot be read: {error}") from error


def _matching(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [file for file in path.iterdir() if SUFFIX.search(file.name) and not file.name.startswith(".")]
        problem = f"{path} has no Parquet or CSV files."
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True) if Path(name).is_file()]
        problem = f"{path} does not exist.\nCheck the path; it is relative to {Path.cwd()}."
    if not files:
        raise InputError(problem)
    return sorted(files)


def symbol_of(file: Path, among_others: bool) -> str:
    """The symbol of a file that has no symbol column. Files whose names differ only by a date are one series."""
    stem = SUFFIX.sub("", file.name)
    return (DATE.sub("", stem) or file.resolve().parent.name) if among_others else stem
