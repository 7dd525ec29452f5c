import multiprocessing
import os
import sys
from pathlib import Path

import torch

from tests.making import SMALL, STUDY

RUN = ["train", *SMALL, "trainer.max_epochs=40", "out=run"]
SWEEP = ["train", *STUDY, "study.trials=12", "study.pack=2"]


class Command:
    def __init__(self, arguments, folder, log):
        self._log = log
        log.touch()
        self.process = multiprocessing.get_context("forkserver").Process(target=_run, args=(arguments, folder, log))
        self.process.start()

    @property
    def output(self):
        return self._log.read_text()

    def send(self, signal):
        os.kill(self.process.pid, signal)

    def wait(self):
        self.process.join(600)
        return self.process.exitcode


def _run(arguments, folder, log):
    from foxhunt_lit.cli import main

    os.chdir(folder)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["foxhunt"]
    main(*map(str, arguments))


def epochs_saved(folder):
    file = Path(folder, "checkpoints/last.ckpt")
    return len(torch.load(file, weights_only=True)["history"]) if file.exists() else 0
