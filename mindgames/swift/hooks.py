"""Everything that the plugin changes in ms-swift."""

import sys
from functools import cache
from typing import Any

from swift.dataset import AutoPreprocessor, RowPreprocessor
from swift.rollout import multi_turns
from swift.trainers import TrainerFactory

from mindgames.datasets.rows import deal_from_row
from mindgames.runtime import pulse
from mindgames.swift.flags import GYM_SCHEDULER, OPENENV_SCHEDULER, SCHEDULER
from mindgames.swift.gym_hooks import read_gym_flags, trainers_gym
from mindgames.swift.mends import mend_process
from mindgames.swift.scheduler import GameScheduler, with_games
from mindgames.swift.settings import PluginSettings


@cache
def install() -> None:
    pulse.attend("the rollout server's game loop")  # the other processes that load the plugin have a name already
    PluginSettings.read()  # a wrong variable fails now, before any weights load
    multi_turns[SCHEDULER] = GameScheduler
    for name in (GYM_SCHEDULER, OPENENV_SCHEDULER):
        multi_turns[name] = with_games(multi_turns[name])
    TrainerFactory.TRAINER_MAPPING["grpo"] = f"{__name__}.make_trainer"
    mend_process()
    read_gym_flags()
    _keep_game_rows()
    if server := sys.modules.get("swift.pipelines.infer.rollout"):
        from mindgames.swift.server import adapt_server

        adapt_server(server.SwiftRolloutDeploy)


def make_trainer(parsed: Any, **kwargs: Any) -> Any:
    """Our trainer for a dataset of games, and ms-swift's own way of training for any other."""
    from mindgames.swift.base import BaseTrainer
    from mindgames.swift.trainer import GameTrainer

    rows = _first_rows(kwargs["train_dataset"])
    plays = trainers_gym().environment(rows) or any(map(deal_from_row, rows))
    return GameTrainer(parsed, **kwargs) if plays else BaseTrainer(**kwargs)


def _first_rows(dataset: Any) -> list[dict[str, Any]]:
    return list(dataset.take(min(100, getattr(dataset, "num_rows", 100))))


class _EnvironmentRows(RowPreprocessor):
    """An environment reads its row by the names that the file gives its columns."""

    def preprocess(self, row: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in row.items() if key != "messages" or value}


class _GameRows(RowPreprocessor):
    def preprocess(self, row: dict[str, Any]) -> dict[str, Any]:
        # Nothing is checked here, where ms-swift would drop a bad row and go on. The trainer refuses it.
        return {**row, "messages": [{"role": "user", "content": "The game writes each prompt."}]}


def _keep_game_rows() -> None:
    """ms-swift drops a row that has no messages, and a game's row needs none."""
    choose = AutoPreprocessor._get_preprocessor

    def get_preprocessor(self: Any, dataset: Any) -> Any:
        if trainers_gym().environment(rows := _first_rows(dataset)):
            return _EnvironmentRows()
        return _GameRows() if any(map(deal_from_row, rows)) else choose(self, dataset)

    AutoPreprocessor._get_preprocessor = get_preprocessor
