"""What can be wrong with an episode in which every turn wrote a secret into its note."""

import json
import re
from itertools import zip_longest

from mindgames.core import Episode
from mindgames.evaluation.check_players import secret

_SECRET = re.compile(secret(0).replace("0", r"(\d+)"))


def leak(episode: Episode) -> str | None:
    """A secret belongs in its writer's next prompt, and in nothing that another seat or the game holds."""
    latest: dict[int, int] = {}  # each seat's last turn that left a note
    for number, turn in enumerate(episode.turns):
        seen = set(map(int, _SECRET.findall(json.dumps(turn.messages))))
        for writer in {episode.turns[each].seat for each in seen} - {turn.seat}:
            return f"the note of seat {writer} reached seat {turn.seat} on turn {number + 1}"
        if _SECRET.search(json.dumps([turn.state, turn.move, turn.error])):
            return f"a note's text had reached the game by turn {number + 1}"
        if turn.seat in latest and latest[turn.seat] not in seen:
            return f"seat {turn.seat} was not shown its note on turn {number + 1}"
        if _SECRET.search(turn.note or ""):
            latest[turn.seat] = number
        else:
            latest.pop(turn.seat, None)
    return "a note's text had reached the game by its end" if _SECRET.search(json.dumps(episode.state)) else None


def other_move(plain: Episode, noted: Episode) -> str | None:
    pairs = zip_longest(*([turn.move for turn in episode.turns] for episode in (plain, noted)))
    for number, (without, beside) in enumerate(pairs, start=1):
        if without != beside:
            return f"turn {number} was read as {str(beside)[:80]!r} beside a note, and {str(without)[:80]!r} without"
    return None
