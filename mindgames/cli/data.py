"""`mindgames data`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mindgames.cli._shared import GameName, GameOptions, parse_options

_COUNT = 500
_BEST_SHARE = 0.25


class Format(StrEnum):
    GRPO = "grpo"
    TOOLS = "tools"
    GYMNASIUM = "gymnasium"


def command(
    game: GameName,
    out: Annotated[Path | None, typer.Option(help="The file to write  [default: GAME.FORMAT.jsonl]")] = None,
    options: GameOptions = None,
    row_format: Annotated[
        Format | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="`tools` and `gymnasium` are NeMo Gym's formats  [default: tools for tetris, else grpo]",
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            "--count",
            "--episodes",
            min=1,
            max=1_000_000,
            help=f"How many deals  [default: {_COUNT}; for grpo, one row with no seed for each standard setting]",
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Chooses the deals  [default: 0]")] = None,
    held_out: Annotated[bool, typer.Option("--held-out", help="Use evaluation seeds, from --seed up")] = False,
    sft: Annotated[bool, typer.Option("--sft", help="Write the expert's turns, for supervised training")] = False,
    source: Annotated[
        Path | None, typer.Option("--from", help="With --sft: take an evaluation folder's best episodes instead")
    ] = None,
    best: Annotated[
        float | None, typer.Option(help=f"With --from: the share of episodes to keep  [default: {_BEST_SHARE}]")
    ] = None,
    drop_reasoning: Annotated[
        bool, typer.Option("--drop-reasoning", help="With --from: keep the answers without the thoughts before them")
    ] = False,
    drop_system_prompt: Annotated[
        bool, typer.Option("--drop-system-prompt", help="With --from: drop the teacher's, but keep the game's rules")
    ] = False,
) -> None:
    """Write a dataset.

    Its rows are deals for GRPO, evaluation or NeMo Gym, or turns for supervised training.
    """
    from mindgames.core import game_class
    from mindgames.core.registry import canonical_name, library_of
    from mindgames.datasets import sft as turns
    from mindgames.datasets.files import write_rows
    from mindgames.datasets.mixes import deals_left, standard_deals, standard_mix, training_deals
    from mindgames.datasets.nemo_gym import nemo_row
    from mindgames.datasets.rows import row_from_deal

    if source:
        sft = True
        _refuse("--from", {"--set": options, "--count": count, "--seed": seed})
    elif best is not None or drop_reasoning or drop_system_prompt:
        flag = "--drop-reasoning" if drop_reasoning else "--drop-system-prompt" if drop_system_prompt else "--best"
        raise typer.BadParameter("it needs --from FOLDER", param_hint=flag)
    if best is not None and not 0 < best <= 1:
        raise typer.BadParameter("give a share above 0 and at most 1, such as 0.25", param_hint="--best")
    if sft:
        _refuse("--sft", {"--format": row_format, "--held-out": held_out or None})
    game, settings = canonical_name(game), parse_options(options)
    row_format = row_format or (Format.TOOLS if game == "tetris" else Format.GRPO)
    name = game_class(game).__name__.lower() if ":" in game and not library_of(game) else re.sub(r"[^\w.-]+", "-", game)
    out = out or Path(f"{name}.{'sft' if sft else row_format}.jsonl")

    if source:
        episodes = turns.best_episodes(source, game, best or _BEST_SHARE)
        if drop_system_prompt:
            episodes = turns.without_system_prompt(episodes, game, _system_prompt_of(source))
        rows = turns.sft_rows(turns.without_reasoning(episodes) if drop_reasoning else episodes, winners=True)
    elif row_format is Format.GRPO and not (sft or held_out or count or seed is not None):
        rows = map(row_from_deal, standard_mix(game, settings))
    else:
        if held_out and (left := deals_left(game, seed or 0, settings)):
            if count and count > left:
                print(f"{game} has only {left:,} deals from seed {seed or 0} on, not {count:,}.")
            count = min(count or left, left)
        deals = (standard_deals if held_out else training_deals)(game, count or _COUNT, seed or 0, settings)
        if sft:
            rows = turns.sft_rows(turns.expert_episodes(deals))
        elif row_format is Format.GRPO:
            rows = map(row_from_deal, deals)
        else:
            rows = (nemo_row(deal, index, tools=row_format is Format.TOOLS) for index, deal in enumerate(deals))
    written = write_rows(out, rows)
    print(f"Wrote {written:,} {'row' if written == 1 else 'rows'} to {out}")
    if source:
        print("A model trained on these has seen that run's deals: evaluate it on other seeds.")


def _system_prompt_of(source: Path) -> str | None:
    from mindgames.core.files import read_json
    from mindgames.evaluation.folder import RUN_FILE

    file = (source if source.is_dir() else source.parent) / RUN_FILE
    if not file.is_file():
        print(f"There is no {file}, so only a system prompt among the game's options can be dropped.")
        return None
    return read_json(file).get("settings", {}).get("system_prompt")


def _refuse(flag: str, others: dict[str, object]) -> None:
    for other, value in others.items():
        if value is not None:
            raise typer.BadParameter(f"it does not go with {flag}", param_hint=other)
