"""Hanabi moves per CPU second, with dealing and each turn's prompt, beside TextArena with its LLM wrapper.

Both play full-length games for two, by turns of one hint and one discard. The sides alternate, so that a busy
machine slows both alike.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

from textarena.envs.Hanabi.env import HanabiEnv
from textarena.wrappers import LLMObservationWrapper

import mindgames
from mindgames.core.loop import Referee


def reply_of(game: mindgames.Game) -> str:
    return f"hint 1 {game.state()['hands'][1][0][1]}" if game.seat == 0 else "discard 0"


def script(seed: int) -> list[str]:
    game, replies = mindgames.make("hanabi", seed=seed), []
    while not game.done:
        replies.append(reply_of(game))
        game.step(replies[-1])
    return replies


def play_game(seed: int, replies: list[str]) -> int:
    game = mindgames.make("hanabi", seed=seed)
    for reply in replies:
        game.prompt()
        game.step(game.parse(reply) or "")
    assert game.done
    return len(replies)


def play_recorded(seed: int, replies: list[str]) -> int:
    referee = Referee(mindgames.make("hanabi", seed=seed))
    for reply in replies:
        referee.judge(referee.prompt(), mindgames.Reply(reply))
    assert referee.done and not referee.episode(["script"] * 2).invalid
    return len(replies)


def play_textarena(seed: int, replies: list[str]) -> int:
    table = HanabiEnv()
    env = LLMObservationWrapper(table)
    env.reset(num_players=2, seed=seed)
    moves, done = 0, False
    while not done and moves < len(replies):
        seat, _ = env.get_observation()
        rank = table.state.game_state["player_hands"][1][0].rank if seat == 0 else None
        done, _ = env.step(f"[Reveal] player 1 card 0 rank {rank}" if seat == 0 else "[Discard] 0")
        moves += 1
    assert len(table.state.game_state["discard_pile"]) == moves // 2, "TextArena refused a move"
    return moves


def rate(play: Callable[[int, list[str]], int], scripts: list[list[str]]) -> float:
    start = time.process_time()
    moves = sum(play(seed, replies) for seed, replies in enumerate(scripts))
    return moves / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=60, help="games in a round")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    scripts = [script(seed) for seed in range(arguments.games)]
    sides = {
        "TextArena, LLM wrapper": play_textarena,
        "mindgames: prompt, parse, step": play_game,
        "mindgames: and the turn's record": play_recorded,
    }
    rounds = [[rate(play, scripts) for play in sides.values()] for _ in range(arguments.rounds)]
    print(f"{'':34}{'moves/s':>9}{'range':>18}{'ratio':>8}")
    for column, name in enumerate(sides):
        rates = [row[column] for row in rounds]
        ratio = median(row[column] / row[0] for row in rounds)
        print(f"{name:34}{median(rates):9,.0f}{f'{min(rates):,.0f}-{max(rates):,.0f}':>18}{ratio:7.1f}x")


if __name__ == "__main__":
    main()
