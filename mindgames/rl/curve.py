"""The held-out figures that a run takes every `eval_every` steps, for its learning curve."""

from collections.abc import Callable, Sequence

from mindgames.core import Deal, Episode
from mindgames.games.libraries.exploitability import measured_deal, of_replies, probes
from mindgames.rl.figures import judged, mean_payoff
from mindgames.rl.held_out import held_out
from mindgames.rl.schedule import Match
from mindgames.rl.settings import LearnerSettings

PlayHeldOut = Callable[[list[Match]], Sequence[Episode]]


class Curve:
    def __init__(self, deals: Sequence[Deal], settings: LearnerSettings, held_out_deals: Sequence[Deal]) -> None:
        """With no `held_out_deals`, it plays the games of training's `deals` on held-out seeds."""
        trainer = self._trainer = settings.trainer
        self._deals = held_out_deals or held_out(deals, trainer.eval_episodes * bool(trainer.eval_every), settings)
        self._probes = probes(measured_deal(deals)) if trainer.exploitability else []

    def figures(self, step: int, play: PlayHeldOut) -> dict[str, float]:
        figures: dict[str, float] = {}
        if not self._trainer.eval_every or step % self._trainer.eval_every:
            return figures
        if scored := judged(play([Match(deal) for deal in self._deals])):
            payoff = mean_payoff(scored)
            figures |= {"eval_score": payoff.score, "eval_success": payoff.success}
        if unjudged := len(self._deals) - len(scored):
            figures["eval_unjudged_episodes"] = unjudged
        if self._probes:
            asked = [Match(deal, n) for deal in self._probes for n in range(self._trainer.exploitability)]
            found = of_replies(self._probes[0], play(asked), with_error=False)
            figures |= {"eval_exploitability": found.exploitability, "eval_probe_invalid": found.invalid_rate}
        return figures
