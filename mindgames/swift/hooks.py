"""Everything that the plugin changes in ms-swift."""

import sys
from functools import cache
from typing import Any

from swift.dataset import AutoPreprocessor, RowPreprocessor
from swift.rollout import multi_turns
from swift.trainers import TrainerFactory

from mindgames.datasets.rows import deal_from_row
from mindgames.runtime import pulse
from mindgames.swift.flags import SCHEDULER
from mindgames.swift.mends import mend_process
from mindgames.swift.scheduler import GameScheduler
from mindgames.swift.settings import PluginSettings


@cache
def install() -> None:
    pulse.attend("the rollout server's game loop")  # the other processes that load the plugin have a name already
    PluginSettings.read()  # a wrong variable fails now, before any weights load
    multi_turns[SCHEDULER] = GameScheduler
    TrainerFactory.TRAINER_MAPPING["grpo"] = f"{__name__}.make_trainer"
    mend_process()
    _keep_game_rows()
    if server := sys.modules.get("swift.pipelines.infer.rollout"):
        from mindgames.swift.server import adapt_server

        adapt_server(server.SwiftRolloutDeploy)


def make_trainer(parsed: Any, **kwargs: Any) -> Any:
    """Our trainer for a dataset of games, and ms-swift's own way of training for any other."""
    from mindgames.swift.base import BaseTrainer
    from mindgames.swift.trainer import GameTrainer

    return GameTrainer(parsed, **kwargs) if _holds_games(kwargs["train_dataset"]) else BaseTrainer(**kwargs)


def _holds_games(dataset: Any) -> bool:
    return any(deal_from_row(row) for row in dataset.take(min(100, getattr(dataset, "num_rows", 100))))


class _GameRows(RowPreprocessor):
    def preprocess(self, row: dict[str, Any]) -> dict[str, Any]:
        # Nothing is checked here, where ms-swift would drop a bad row and go on. The trainer refuses it.
        return {**row, "messages": [{"role": "user", "content": "The game writes each prompt."}]}


def _keep_game_rows() -> None:
    """ms-swift drops a row that has no messages, and a game's row needs none."""
    choose = AutoPreprocessor._get_preprocessor

    def get_preprocessor(self: Any, dataset: Any) -> Any:
        return _GameRows() if _holds_games(dataset) else choose(self, dataset)

    AutoPreprocessor._get_preprocessor = get_preprocessor
