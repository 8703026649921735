"""`mindgames play`."""

import random
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mindgames.cli._shared import GameOptions, OptionalGame, parse_options, print_notes

if TYPE_CHECKING:
    from mindgames.core import Episode, Game, Sampling

_RETRIES = 10  # a slip of the finger should not forfeit a turn


def command(
    game: OptionalGame = None,
    options: GameOptions = None,
    partner: Annotated[
        list[str] | None,
        typer.Option(
            "--partner",
            "--policy",
            metavar="SPEC",
            help="bot:NAME, openai:MODEL, hf:MODEL or human; once, or once for each other seat  [default: bot:expert]",
        ),
    ] = None,
    seat: Annotated[int, typer.Option(min=0, help="Your seat; seat 0 starts")] = 0,
    seed: Annotated[int | None, typer.Option(help="The deal  [default: a new one]")] = None,
) -> None:
    """Play a game in the terminal, beside a bot or a model.

    You see what a model in your seat would see, and the other seats' moves: at once if the game makes them public,
    and otherwise when it ends.
    """
    import asyncio

    from mindgames.cli._ending import print_ending
    from mindgames.cli._trained import as_trained
    from mindgames.core import Deal, InputError, Sampling, make
    from mindgames.games.libraries import without_rules
    from mindgames.policies.human import InputEnded
    from mindgames.runtime.environment import load_env_file

    with suppress(ImportError):  # gives `input` line editing, where the platform has it
        import readline  # noqa: F401

    load_env_file()
    given: dict[str, Any] = {"policy": partner or [], "options": {"retries": _RETRIES} | parse_options(options)}
    given, notes = as_trained(given | ({"game": game} if game else {}))
    if "game" not in given:
        raise InputError("name a game, as in `mindgames play hanabi`, or a --partner that was trained on one")
    seed = random.randrange(1_000_000) if seed is None else seed
    dealt = make(given["game"], **{"seed": seed} | given["options"])
    print_notes(notes + without_rules([Deal(dealt.name, options=given["options"])]))
    sampling = Sampling(**{name: value for name, value in given.items() if name in Sampling.model_fields})
    try:
        episode = asyncio.run(_play(dealt, _specs(dealt, seat, partner or []), sampling))
    except (InputEnded, KeyboardInterrupt) as stop:
        print(f"\nLeft before the end. --seed {dealt.seed} deals this game again.")
        raise typer.Exit(0 if isinstance(stop, InputEnded) else 130) from None
    print_ending(episode, dealt)


def _specs(game: "Game", seat: int, partners: list[str]) -> list[str]:
    from mindgames.core import InputError

    others = game.seats - 1
    if seat > others:
        raise InputError(f"--seat {seat}: the last seat of {game.name} is {others} here")
    if partners and not others:
        raise InputError(f"{game.name} has one seat, so leave out --partner")
    if len(partners) not in (0, 1, others):
        raise InputError(f"give --partner once, or once for each other seat ({others}), not {len(partners)} times")
    default = "bot:expert" if "expert" in game.bots else "bot:random"
    specs = list(partners) if len(partners) > 1 else (partners or [default]) * others
    specs.insert(seat, "human")
    return specs


async def _play(game: "Game", specs: list[str], sampling: "Sampling") -> "Episode":
    from mindgames import core
    from mindgames.policies.bot import check_table

    async with core.Roster() as roster:
        table = [roster.policy(spec, sampling if core.Seat(spec).kind == "hf" else None) for spec in specs]
        check_table(game, table)
        seats = ", ".join(f"{policy.name} in seat {seat}" for seat, policy in enumerate(table))
        print(f"{game.name}, seed {game.seed}: {seats}. Ctrl-D leaves.")
        return await core.play(game, table)
