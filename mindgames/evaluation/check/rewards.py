"""Whether lazy play or a forfeit pays. Each is compared with playing on, deal by deal."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist, covariance, fmean

from mindgames.core import Deal, Episode, Game, Task
from mindgames.evaluation.check.players import Broken, Player, Verdict, branching, own_players, play_seed

UNSETTLED = "more --deals would tell"

_FALSE_ALARMS = 0.01  # the chance that luck alone fails a check, over all of its comparisons
_FEWEST_TIES = 20  # so many in a row put the share of deals that differ under 14%
_FORFEIT_TRIES = 5  # at a turn of talk, nonsense is a move
_PLAYOUTS = 6
_ORDINARY_TIMES = 10
_HELD_TURNS = 20


def is_proven(leads: Sequence[float], comparisons: int) -> bool:
    """Whether the interval of a paired lead lies above zero, when it is one of so many that were looked at.

    The spread is measured around zero. Around their own mean, a few equal leads would have none, and prove anything.
    """
    return sum(leads) > NormalDist().inv_cdf(1 - _FALSE_ALARMS / comparisons) * math.hypot(*leads) + 1e-9


def check_stall(episode: Episode) -> None:
    """A seat that holds the turn to the step limit must lose. It is not luck: no other seat could end the game."""
    seat, others = episode.turns[-1].seat, list(episode.rewards)
    held = episode.turns[-max(len(episode.turns) // 2, _HELD_TURNS) :]
    if episode.truncated and len(held) >= _HELD_TURNS and all(turn.seat == seat and not turn.error for turn in held):
        own = others.pop(seat)
        if episode.competitive and others and own >= max(others):
            stall = f"{episode.policies[seat]} holds seat {seat}'s turn to the step limit"
            raise Broken(
                f"seed {episode.seed}: {stall}, and earns {own:g} to the others' {max(others):g}; it must lose"
            )


class RewardChecks:
    def __init__(self, deal: Deal, sample: Game, deals: int, apart: bool) -> None:
        self.deal, self.sample, self.deals, self.apart = deal, sample, deals, apart
        self.best = own_players(sample)[0]
        self.standard = [play_seed(deal, seed, self.best) for seed in range(deals)]

    def lazy_policies(self, players: Sequence[Player]) -> Verdict:
        """Each lazy player takes a seat from the best bot, on the same deals. If seats share rewards, it takes all."""
        best, seats = self.best, range(self.sample.seats if self.apart else 1)
        lazy = [player for player in players if player.name != best.name]
        warnings, closest, slips = [], [], self._slips_of_the_expert()
        for player in lazy:
            ties = 0
            for seat in seats:
                table = [player if each == seat else best for each in seats]
                episodes = [play_seed(self.deal, seed, *table) for seed in range(self.deals)]
                rewards, standard = ([each.rewards[seat] for each in played] for played in (episodes, self.standard))
                leads = [reward - other for reward, other in zip(rewards, standard, strict=True)]
                place = f" in seat {seat}" if self.apart else ""
                account = f"{player.name} earns {fmean(rewards):.3f}{place}, and {best.name} {fmean(standard):.3f}"
                if best.name == "bot:expert":
                    # A tie with a blind bot is no hidden fault, since every evaluation shows that bot's score.
                    ties += not any(leads) and player.name.removeprefix("bot:") not in self.sample.blind_bots
                    suspect = sum(leads) >= 0
                else:  # beating random play is a fault only for a player that never finishes or never moves
                    idle = player.name == "nonsense" or all(episode.truncated for episode in episodes)
                    suspect = idle and sum(leads) > 0
                # One seat may be lost whoever plays it, so only a tie in all of them counts.
                always_ties = ties == len(seats) and self.deals >= _FEWEST_TIES
                if always_ties or (suspect and is_proven(leads, len(lazy) * len(seats))):
                    return "FAIL", "; ".join([account, "training would learn that", *slips])
                warnings += [account] * suspect
                closest.append((sum(leads), account))
        if warnings or slips:
            return "warn", "; ".join([*warnings, *[UNSETTLED] * bool(warnings), *slips])
        if best.name != "bot:expert":
            return "warn", "only nonsense and stalling were tested; add an `expert` bot to test blind play"
        return "pass", f"the closest: {max(closest)[1]}"

    def _slips_of_the_expert(self) -> list[str]:
        """A warm start would teach them, and they can make lazy play look good."""
        played = self.standard if self.best.name == "bot:expert" else []
        for episode in played:
            for turn in episode.turns:
                if turn.error is not None:
                    return [f"on seed {episode.seed}, bot:expert's {turn.reply.text[:100]!r} is invalid: {turn.error}"]
        wrong = [each for each in played if isinstance(self.sample, Task) and not each.success]
        return [f"bot:expert fails {len(wrong)} of {len(played)} deals, as on seed {wrong[0].seed}"] if wrong else []

    def forfeits(self, ordinary: Sequence[Episode]) -> Verdict:
        """In each of the best bot's games, one seat forfeits once, at any turn."""
        ordinary = [episode for episode in (*ordinary, *self.standard) if not episode.invalid]
        rewards, scores = [each.reward for each in ordinary], [each.score for each in ordinary]
        more_is_better = rewards == scores or (len(scores) > 1 and covariance(rewards, scores) > 0)
        size = max((abs(reward) for episode in ordinary for reward in episode.rewards), default=0.0)
        leads, count = defaultdict[str, list[float]](list), 0
        for plain in self.standard:
            if not (found := self._forfeit_in(plain)):
                continue
            (turn, quit), count = found, count + 1
            seat, ended = plain.turns[turn].seat, len(quit.turns) <= turn + self.sample.options.retries + 1
            # Where the game goes on, a forfeit may be a plain move that costs only its penalties.
            for verb, field in (("pays", "rewards"), ("scores", "scores"))[: 1 + (ended and more_is_better)]:
                got = getattr(quit, field)[seat]
                # A seat gives up where it is losing. Other games than `plain` must say where, or luck would be picked.
                if not ended or all(got > getattr(each, field)[seat] for each in self._playouts(plain, turn)):
                    leads[f"a forfeit {verb} more than playing on"].append(got - getattr(plain, field)[seat])
            if allies := self._allies(plain, turn):
                lead = fmean(quit.rewards[ally] - plain.rewards[ally] for ally in allies)
                leads["a forfeit pays the seat's allies more than playing on"].append(lead)
            amount = max(map(abs, quit.rewards)) - quit.invalid * self.sample.options.invalid_penalty
            swamps = f"a forfeit moves a reward by over {_ORDINARY_TIMES} times ordinary play's largest ({size:g})"
            if size:  # bots that only ever draw say nothing of what a loss is
                leads[swamps].append(amount - _ORDINARY_TIMES * max(size, 1))
        accounts = {f"{fault}, by {fmean(each):.3f} in {len(each)} deals": each for fault, each in leads.items()}
        if proven := [account for account, each in accounts.items() if is_proven(each, len(accounts))]:
            return "FAIL", "; ".join(proven)
        if suspect := [account for account, each in accounts.items() if sum(each) > 1e-9]:
            return "warn", "; ".join([*suspect, UNSETTLED])
        return ("pass", f"{count} forfeits paid no better than playing on") if count else ("skip", "no seat forfeited")

    def _forfeit_in(self, plain: Episode) -> tuple[int, Episode] | None:
        turns, tries = range(len(plain.turns)), self.sample.options.retries + 1
        for turn in random.Random(plain.seed).sample(turns, min(len(turns), _FORFEIT_TRIES)):
            episode = play_seed(self.deal, plain.seed, branching(plain, turn, self.best.name, nonsense=tries))
            if episode.turns[turn].error:
                return turn, episode
        return None

    def _playouts(self, plain: Episode, turn: int) -> Iterator[Episode]:
        for repeat in range(1, _PLAYOUTS + 1):
            yield play_seed(self.deal, plain.seed, branching(plain, turn, self.best.name, repeat=repeat))

    def _allies(self, plain: Episode, turn: int) -> set[int]:
        """The seats that earn what the mover does however the game goes on, and that have beaten another with it."""
        seat, won = plain.turns[turn].seat, False
        allies = set(range(self.sample.seats)) - {seat}
        if not self.apart or len(allies) < 2:
            return set()
        for episode in self._playouts(plain, turn):
            if not (allies := {ally for ally in allies if episode.rewards[ally] == episode.rewards[seat]}):
                break
            won |= episode.rewards[seat] > min(episode.rewards) and not episode.invalid
        return allies if won else set()
