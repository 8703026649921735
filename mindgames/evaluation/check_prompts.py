"""What can be missing from the text of a prompt."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from mindgames.core import Episode, Turn
from mindgames.evaluation.check_players import Verdict

_PLACEHOLDER = re.compile(r"(?<![\w\\^{}\]])\{[A-Za-z_][\w.]{2,60}\}")  # and not LaTeX's \boxed{answer}
_SPEAKER = re.compile(r"^\W{0,3}(?:player|seat) (\d{1,3})(?: said| played)?[\]:]{1,2} (.*)", re.I | re.M)


def placeholders(episodes: Sequence[Episode]) -> Verdict | None:
    """One that is in every deal is the game's own text. A plain word in braces may show the form of a reply."""
    seeds = defaultdict[str, set[int]](set)
    for episode in episodes:
        for name in {name for turn in episode.turns for name in _PLACEHOLDER.findall(_text(turn))}:
            seeds[name].add(episode.seed)
    deals = {episode.seed for episode in episodes}
    always = sorted(name for name in seeds if seeds[name] == deals)
    variables = sorted(name for name in seeds if "_" in name or "." in name)
    for name in always:
        if name in variables:
            return "FAIL", f"every deal's prompts hold {name}; fill it in"
    for name in always + variables:
        return "warn", f"seed {min(seeds[name])}: a prompt holds {name}; fill it in, unless it is meant"
    return None


def blank_move(episode: Episode) -> str | None:
    """A secret move may be left out, but a new line that names its mover and then says nothing has lost its text."""
    earlier: dict[int, Turn] = {}
    moves: dict[int, str | None] = {}
    for number, turn in enumerate(episode.turns, start=1):
        before, now = (_SPEAKER.findall(_text(each)) for each in (earlier.get(turn.seat, episode.turns[0]), turn))
        added = Counter(who for who, _ in now) - Counter(who for who, _ in before)
        for who, said in Counter(now) - Counter(before):
            if who in added and not said.strip() and (move := moves.get(int(who))):
                return f"seat {who} played {move[:80]!r}, and seat {turn.seat} is shown a blank for it on turn {number}"
        earlier[turn.seat], moves[turn.seat] = turn, None if turn.error else turn.move
    return None


def _text(turn: Turn) -> str:
    return "\n".join(message["content"] for message in turn.messages)
