"""`python -m tests.games.tetris_playthroughs` records the bots' games in tetris_playthroughs.txt.

The games come from this project's own engine, so they show that the rules have changed, and not that they are right.
Record them again only for a change that is meant, and read the difference.
"""

from pathlib import Path

from mindgames import make
from mindgames.policies.bot import BotPolicy

FILE = Path(__file__).with_suffix(".txt")
BOARDS = [("2x2", 2), ("3x4", 0), ("4x4", 1), ("4x4", 2), ("4x4", 3), ("5x3", 3), ("4x6", 3), ("6x5", 3)]


def deal(heading):
    settings = dict(word.split("=") for word in heading.split())
    return make("tetris", int(settings.pop("seed")), **settings)


def playthrough(heading, actions):
    """The heading, the first board, and for each action the board after it, its reward and what happened."""
    game = deal(heading)
    lines = [heading, f"start {board(game)}"]
    for action in actions:
        reward, outcome = game.step(action), game.history[-1]
        events = {"blocked": not (outcome.effective or outcome.dropped), "locked": outcome.dropped}
        events |= {"done": game.done, "won": game.success, "truncated": game.truncated}
        lines.append(" ".join([f"{action:5}", board(game), str(reward), *filter(events.get, events)]))
    return lines


def board(game):
    return game.state()["board"].replace("\n", "/")


def record(heading, bot):
    game = deal(heading)
    while not game.done:
        game.step(BotPolicy(bot).move(game, game.steps))
    return "\n".join(playthrough(heading, [outcome.action for outcome in game.history]))


if __name__ == "__main__":
    games = [(size, box, bot) for size, box in BOARDS for bot in ("expert", "random")]
    recorded = [
        record(f"seed={seed} dim_board={size} box_type={box} max_steps=24", bot)
        for seed, (size, box, bot) in enumerate(games)
    ]
    FILE.write_text("\n\n".join(recorded) + "\n")
