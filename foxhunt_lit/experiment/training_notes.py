"""What a result says about the training behind it."""

from typing import Any

import numpy as np

from foxhunt_lit.agents.agent import Agent
from foxhunt_lit.data.datamodule import WalkForward


def member_notes(model: Agent) -> list[dict[str, Any]]:
    """For each member: its best epoch, its validation Sharpe ratio then, and when the guard stopped it, if ever."""
    return [
        {
            "fold": member.fold,
            "seed": member.seed,
            "best_epoch": epoch if epoch >= 0 else None,
            "validation_sharpe": float(model.history[epoch].means["val/sharpe"][index]) if epoch >= 0 else None,
            "stopped_in_epoch": next((each.epoch for each in model.history if not each.healthy[index]), None),
        }
        for index, (member, epoch) in enumerate(zip(model.members, model.best_epoch.tolist(), strict=True))
    ]


def training_warnings(members: list[dict[str, Any]], steps: int, epochs: int, data: WalkForward) -> list[str]:
    """`steps` is how many each member took."""
    warnings = [
        f"fold {member['fold']}, seed {member['seed']} went non-finite in epoch {member['stopped_in_epoch']} and was "
        + (
            "stopped before any validation, so it stays flat."
            if member["best_epoch"] is None
            else f"stopped. It trades with its weights from epoch {member['best_epoch']}."
        )
        for member in members
        if member["stopped_in_epoch"] is not None
    ]
    more = "Raise trainer.max_epochs or model.steps_per_epoch."
    if steps < (rows := int(np.diff(data.rows["train"]).sum(axis=(1, 2)).max())):
        warnings.append(f"training saw too little of the data: {steps:,} steps for {rows:,} rows. {more}")
    elif 2 * (best_last := sum(member["best_epoch"] == epochs - 1 for member in members)) > len(members):
        warnings.append(f"still improving: {best_last} of {len(members)} members were best in the last epoch. {more}")
    return warnings
