from dataclasses import replace

import pytest

from tests.swift.harness import HANABI, TETRIS, build, flags_for


@pytest.fixture(scope="session")
def recorded(player, tmp_path_factory):
    """A file of one batch that the model played: two groups of short games, then two of long ones."""
    folder = tmp_path_factory.mktemp("recorded")
    trainer = build(flags_for(player, folder, [TETRIS]))
    long = replace(HANABI, options={"style": "terse", "max_steps": 12})
    deals = [replace(deal, seed=seed) for deal in (TETRIS, long) for seed in (1, 2)]
    episodes = trainer.rollouts.start([(deal, repeat) for deal in deals for repeat in range(4)])().episodes
    (folder / "episodes.jsonl").write_text("".join(f"{episode.to_json()}\n" for episode in episodes))
    return folder / "episodes.jsonl"
