from pathlib import Path

from typer.testing import CliRunner

from mindgames.cli import tournament as tournament_command
from tests.cli.commands import alone

CONTEST = f"{Path(__file__).with_name('contest.py')}:Contest"
RACE = f"{Path(__file__).with_name('race.py')}:Race"


def tournament(players, line="", *more, game=CONTEST, out="out"):
    """Run the command. A player with no colon or slash is a bot."""
    specs = [each if {":", "/"} & set(each) else f"bot:{each}" for each in players.split()]
    words = [*filter(None, [game]), "--out", str(out), *(f"--policy={spec}" for spec in specs), *line.split(), *more]
    return CliRunner().invoke(alone(tournament_command), words, catch_exceptions=False)
