"""A study in MLflow: one parent run, and a child for each trial."""

from collections.abc import Mapping
from typing import Any

from foxhunt_lit.experiment.config import decisive_reading
from foxhunt_lit.tracking.provenance import provenance
from foxhunt_lit.tracking.store import Store, TrackedRun
from foxhunt_lit.tracking.try_tags import try_tags
from foxhunt_lit.tuning.plan import Plan

STATUS = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "WAITING": "KILLED", "FAIL": "FAILED"}


class TrialRuns:
    """Runs are found by tags, which MLflow saves in one step with the run, so that no kill can mislay one."""

    def __init__(self, plan: Plan, study_id: str) -> None:
        self._plan, self._id = plan, study_id
        self.store = Store(plan.run.tracking)
        self._tags = provenance(plan.development, plan.run.model_name, plan.run.trainer.accelerator)
        self._tags |= {"study.name": plan.name, "study.id": study_id}
        self._code = plan.code
        settings = {key: value for key, value in plan.fixed.items() if key not in plan.space.parameters}
        settings |= {"space": {key: str(spec) for key, spec in plan.space.described().items()}}
        settings |= {"study": {"objective": list(plan.study.objective), "holdout": plan.study.holdout}}
        name = plan.run.tracking.run_name or f"study {plan.name}"
        self.parent = self._find("study") or self.store.start(name, settings, self._tags | {"study.part": "study"})

    def child_tags(self, part: str) -> dict[str, str]:
        own = {"study.name": self._plan.name, "study.id": self._id, "study.part": part}
        return own | {"mlflow.parentRunId": self.parent.id}

    def start(self, number: int, params: Mapping[str, Any], device: str) -> TrackedRun:
        """A trial that runs again goes on in the run that it had."""
        part = f"trial {number}"
        found = self._find(part)
        run = (found and self.store.reopen(found.id)) or self.store.start(
            part, self._plan.fixed | dict(params), self._tags | self.child_tags(part) | self._attempt(params)
        )
        run.set_tags({"state": "RUNNING", "device": device})
        return run

    def end(self, number: int, state: str, reason: str | None = None) -> None:
        if run := self._find(f"trial {number}"):
            run.set_tags({"state": state} | ({"reason": reason} if reason else {}))
            run.end(STATUS[state])

    def end_strays(self) -> None:
        """Once nothing is training, a child that still counts as running was killed."""
        for run in self.store.find({"mlflow.parentRunId": self.parent.id}, status="RUNNING"):
            run.end("KILLED")

    def _attempt(self, params: Mapping[str, Any]) -> dict[str, str]:
        plan, timeline = self._plan, self._plan.development.timeline
        first = timeline[plan.run.folds.cut(timeline, plan.development.timezone)[0].test.start]
        inputs = decisive_reading(plan.run.data) | {"features": plan.features}
        identity = plan.run.decisive() | dict(params)
        tags = try_tags(identity, plan.development, first, self._code, inputs, plan.logged_decisions)
        return tags if plan.trades else {key: value for key, value in tags.items() if key != "try.settings"}

    def _find(self, part: str) -> TrackedRun | None:
        return next(iter(self.store.find({"study.id": self._id, "study.part": part})), None)
