"""Signs that a run is wasting its GPUs: one that stops it, and two that warn."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean

from mindgames.core import Deal, Roster, game_class
from mindgames.core.errors import MindgamesError
from mindgames.policies.bot import baseline_bots
from mindgames.rl.figures import Group, judged, mean_payoff

GAP_PATIENCE = 3  # steps in a row
WINDOW = 10  # steps that a warning looks back over
QUIET_STEPS = 100  # before the same warning is given again
MOSTLY = 0.8


class BrokenSync(MindgamesError):
    """The sampler is not playing with the trainer's weights."""


class GapAlarm:
    """ms-swift 4.6 answers a failed weight sync with HTTP 200, so the log-probs are the only witness."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._gaps: deque[float] = deque(maxlen=GAP_PATIENCE)

    @property
    def is_high(self) -> bool:
        return bool(self._gaps) and not self._gaps[-1] <= self._limit

    def check(self, gap: float) -> None:
        self._gaps.append(gap)
        if len(self._gaps) == GAP_PATIENCE and not any(each <= self._limit for each in self._gaps):
            raise BrokenSync(
                f"the sampler/trainer log-prob gap was {', '.join(f'{each:.3f}' for each in self._gaps)} on the last"
                f" {GAP_PATIENCE} steps, above {self._limit:.3g}: the weight sync is broken, or the two sides hold"
                " different models. Read the sampler's log; if the gap is meant, raise max_logprob_gap"
            )


class Advisor:
    """Warns, with the likely cure, when groups are tied or blind play would score as well."""

    def __init__(self) -> None:
        self._figures: deque[Mapping[str, float]] = deque(maxlen=WINDOW)
        self._played: deque[list[tuple[Deal, float]]] = deque(maxlen=WINDOW)
        self._last_said: dict[str, int] = {}
        self._steps = 0

    def warnings(self, deals: Sequence[Deal], groups: Sequence[Group], figures: Mapping[str, float]) -> list[str]:
        """Take in one step, with the deal of each group, and return the warnings that are due."""
        self._steps += 1
        self._figures.append(figures)
        played = zip(deals, groups, strict=True)
        self._played.append([(deal, mean_payoff(group).score) for deal, group in played if judged(group)])
        if self._steps % WINDOW:
            return []
        found = []
        for kind, look in (("tied", self._tied), ("blind", self._blind)):
            if self._steps - self._last_said.get(kind, -QUIET_STEPS) >= QUIET_STEPS and (warning := look()):
                self._last_said[kind] = self._steps
                found.append(warning)
        return found

    def _mean(self, name: str) -> float:
        return fmean(figures[name] for figures in self._figures)

    def _tied(self) -> str | None:
        if self._mean("tied_groups") < MOSTLY or "teacher_kl" in self._figures[-1]:  # a teacher teaches them too
            return None
        if self._mean("success") >= MOSTLY:
            cure = "The model has mastered these deals: make the game harder, or add a curriculum."
        elif self._mean("cut_off_rate") >= 0.5:
            cure = "Most replies run out of tokens: allow longer replies, turn thinking off, or warm-start the model."
        elif self._mean("invalid_rate") >= 0.5:
            cure = "Most replies are invalid: warm-start the model on the expert's games."
        else:
            cure = "Raise the temperature or the group size, or begin with an easier game."
        return f"{self._mean('tied_groups'):.0%} of groups were tied over {WINDOW} steps and taught nothing. {cure}"

    def _blind(self) -> str | None:
        played = [(deal, score) for step in self._played for deal, score in step if _has_a_yardstick(deal)]
        for game in sorted({deal.game for deal, _ in played}):
            deals = [deal for deal, _ in played if deal.game == game]
            score = fmean(score for deal, score in played if deal.game == game)
            kind = game_class(game)
            for bot in (name for name in baseline_bots(deals) if name in kind.blind_bots):
                blind = asyncio.run(_blind_score(deals, bot))
                if score <= blind:
                    return (
                        f"On {game} the model scored {score:.2f} over {WINDOW} steps, and bot:{bot}, which never looks,"
                        f" {blind:.2f} on the same deals. Warm-start it on the expert's games, or use a curriculum."
                    )
        return None


def _has_a_yardstick(deal: Deal) -> bool:
    """A score against oneself says nothing of skill, and a bot's against another model would cost memory or money."""
    return not deal.guests and not (game_class(deal.game).competitive and all(seat.learns for seat in deal.seats))


async def _blind_score(deals: Sequence[Deal], bot: str) -> float:
    async with Roster() as roster:
        return mean_payoff([await roster.play(deal, roster.policy(f"bot:{bot}")) for deal in deals]).score
