"""What `mindgames play` prints once the game has ended, when its moves are no longer secret."""

from dataclasses import replace

from mindgames.core import Episode, Game, Seat
from mindgames.policies.commentary import remarks
from mindgames.policies.human import show
from mindgames.reports.viewer.outcome import outcome, reason
from mindgames.terminal import plain

_VERBS = {"won": " won", "lost": " lost", "draw": " drew"}


def print_ending(episode: Episode, game: Game) -> None:
    people = [seat for seat, name in enumerate(episode.policies) if Seat(name).kind == "human"]
    if episode.turns and episode.turns[-1].seat in people:
        show(episode.turns[-1].answers or [])  # no later prompt has shown them
    if not episode.judged:
        print(plain(f"\nNo reply could be judged: {episode.why_ended}."))
        return
    if game.seats > 1 and (told := list(remarks(episode.turns, game.options.retries))):
        print("\nThe moves:", *told, sep="\n")
    heading = ": ".join(filter(None, ["Cut short" if episode.truncated else "Game over", reason(episode)]))
    print(plain(f"\n{heading}{'.' * (heading[-1] not in '.!?')}"))
    for seat in people:
        print(_result(replace(episode, model_seats=[seat]), f"Seat {seat}" if people[1:] else "You"))
    if figures := ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in episode.metrics.items()):
        print(plain(f"The game's figures: {figures}."))


def _result(episode: Episode, who: str) -> str:
    own = episode.own
    return f"{who}{_VERBS.get(outcome(episode), '')}: score {own.score:g}, reward {own.reward:g}."
