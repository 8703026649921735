"""Everything that the plugin changes in ms-swift."""

import sys
from functools import cache, wraps
from typing import Any

from swift.dataset import AutoPreprocessor, RowPreprocessor
from swift.rollout import multi_turns
from swift.trainers import TrainerFactory

from mindgames.datasets.rows import deal_from_row
from mindgames.swift.cpu import adapt_swift
from mindgames.swift.flags import SCHEDULER
from mindgames.swift.scheduler import GameScheduler
from mindgames.swift.settings import settings_from_environment


@cache
def install() -> None:
    settings_from_environment()  # a wrong variable fails now, before any weights load
    multi_turns[SCHEDULER] = GameScheduler
    TrainerFactory.TRAINER_MAPPING["grpo"] = f"{__name__}.make_trainer"
    _keep_game_rows()
    if server := sys.modules.get("swift.pipelines.infer.rollout"):
        _sync_on_own_address(server.SwiftRolloutDeploy)
    adapt_swift()


def make_trainer(**kwargs: Any) -> Any:
    """Our trainer for a dataset of games, and ms-swift's own for any other."""
    from mindgames.swift.sync import SyncTrainer
    from mindgames.swift.trainer import GameTrainer

    return (GameTrainer if _holds_games(kwargs["train_dataset"]) else SyncTrainer)(**kwargs)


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


def _sync_on_own_address(deploy: Any) -> None:
    """The trainer asks for the weight-sync port on every interface. Open it only where the server itself listens."""
    init_communicator = deploy.init_communicator

    @wraps(init_communicator)
    async def on_own_address(self: Any, request: Any) -> Any:
        if self.args.host in ("127.0.0.1", "localhost"):
            request.host = "127.0.0.1"
        return await init_communicator(self, request)

    deploy.init_communicator = on_own_address
