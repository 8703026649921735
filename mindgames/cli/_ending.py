"""What `mindgames play` prints once the game has ended, when its moves are no longer secret."""

from contextlib import suppress
from dataclasses import replace

from mindgames.core import Episode, Game, Seat
from mindgames.policies.commentary import commentary, is_public, news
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
    if game.seats > 1:
        _print_moves(episode, game, people)
    if view := _final_view(episode, game, people):
        print(plain(f"\n{view}"))
    heading = ": ".join(filter(None, ["Cut short" if episode.truncated else "Game over", reason(episode)]))
    print(plain(f"\n{heading}{'.' * (heading[-1] not in '.!?')}"))
    for seat in people:
        print(_result(replace(episode, model_seats=[seat]), f"Seat {seat}" if people[1:] else "You"))
    if figures := ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in episode.metrics.items()):
        print(plain(f"The game's figures: {figures}."))


def _print_moves(episode: Episode, game: Game, people: list[int]) -> None:
    """Public moves have been told, all but the last."""
    record = episode.turns, episode.dropouts or []
    told = commentary(game, *record)
    if is_public(game):
        untold = {remark for seat in people for remark in news(game, seat, *record)}
        told = [remark for remark in told if remark in untold]
    if told:
        print("" if is_public(game) else "\nThe moves:", *told, sep="\n")


def _final_view(episode: Episode, game: Game, people: list[int]) -> str | None:
    """The episode's own is that of the last seat to act, in which "you" may be an opponent."""
    if len(people) == game.seats:
        return episode.final_view
    with suppress(Exception):  # as in the record, a remark must not cost the result
        if game.state() == episode.state:  # after an outage, another object has played the deal
            return (game.final_view(people[0]) or "").rstrip()
    return None


def _result(episode: Episode, who: str) -> str:
    own = episode.own
    return f"{who}{_VERBS.get(outcome(episode), '')}: score {own.score:g}, reward {own.reward:g}."
