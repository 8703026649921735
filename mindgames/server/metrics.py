"""The answer to `/aggregate_metrics`: the figures of a run's rollouts."""

import math
from collections import defaultdict
from statistics import fmean, median
from typing import Any

from pydantic import BaseModel, Field

from mindgames.core.errors import validate
from mindgames.server.protocols import Body

_TASK_INDEX = "_ng_task_index"


class _Rollout(BaseModel):
    task: int | None = Field(None, alias=_TASK_INDEX)
    reward: float | None = None
    success: bool | None = None
    info: dict[str, Any] | None = None
    mask_sample: bool | None = None

    @property
    def won(self) -> bool:
        return bool(self.success or (self.info or {}).get("success"))


class _Rollouts(BaseModel):
    verify_responses: list[_Rollout]


def aggregate(body: Body) -> Body:
    """Figures for each task and for all, under NeMo Gym's names. Masked rollouts count in none."""
    rollouts = validate(_Rollouts, body, "/aggregate_metrics").verify_responses
    scored = [each for each in rollouts if each.reward is not None and math.isfinite(each.reward)]
    scored = [each for each in scored if not each.mask_sample]
    by_task = defaultdict(list)
    for rollout in scored:
        by_task[rollout.task].append(rollout)
    overall = _figures(scored) if scored else {}
    return {
        "group_level_metrics": [{_TASK_INDEX: task, **_figures(group)} for task, group in by_task.items()],
        "agent_metrics": overall,
        "key_metrics": {name: value for name, value in overall.items() if name.startswith("mean/")},
    }


def _figures(rollouts: list[_Rollout]) -> dict[str, float]:
    rewards = [rollout.reward or 0.0 for rollout in rollouts]
    figures = {"mean": fmean(rewards), "median": median(rewards), "min": min(rewards), "max": max(rewards)}
    success = fmean(rollout.won for rollout in rollouts)
    return {f"{name}/reward": value for name, value in figures.items()} | {"mean/success": success}
