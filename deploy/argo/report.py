"""A workflow's last step: prints how each part went, and posts that to $WEBHOOK as Slack's JSON, if that is set."""

import json
import os
import sys
from pathlib import Path

import requests


def outcome(file: Path) -> str:
    """A pod that was killed, or never started, has left no status."""
    if not file.is_file():
        return "DID NOT FINISH"
    return "passed" if file.read_text().strip() == "0" else f"FAILED, see {file.with_suffix('.log')}"


def main() -> None:
    reports, parts = Path(os.environ.get("REPORTS", "")), json.loads(os.environ.get("PARTS", "[]"))
    text = "\n".join([os.environ["HEADLINE"], *(f"{part}: {outcome(reports / f'{part}.status')}" for part in parts)])
    print(text)
    if reports.is_dir() and parts:
        (reports / "report.txt").write_text(text + "\n")
    if webhook := os.environ.get("WEBHOOK"):
        try:
            requests.post(webhook, json={"text": text}, timeout=30).raise_for_status()
        except requests.RequestException as error:
            # The address is a secret, and the error would repeat it.
            sys.exit(f"error: the notification was not delivered ({type(error).__name__}).")


if __name__ == "__main__":
    main()
