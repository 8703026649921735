"""Samples and episodes whose token ids are written by hand."""

from dataclasses import replace

from mindgames.core import Ending, Episode, Reply, Tokens, Turn
from mindgames.rl.samples import episode_samples


def turn(prompt, reply, earlier=0, *, seat=0, finish_reason="stop", unjudged=None):
    tokens = Tokens(prompt, reply, [-1.0 - each % 7 / 2 for each in reply], earlier)
    said, messages = Reply("", finish_reason=finish_reason, tokens=tokens), [{"role": "user", "content": ""}]
    return Turn(seat=seat, state={}, messages=messages, reply=said, rewards=[0.0, 0.0], unjudged=unjudged)


def chain(*exchanges):
    """Turns of one seat that each extend the last. An exchange is the new ids of a prompt, and its reply."""
    turns, earlier = [], 0
    for prompt, reply in exchanges:
        turns.append(turn(prompt, reply, earlier))
        earlier += len(prompt) + len(reply)
    return turns


def episode_of(turns):
    results = {"reward": 0.0, "rewards": [0.0, 0.0], "score": 0.0, "success": False, "ending": Ending.FINISHED}
    return Episode(game="chain", seed=3, options={}, policies=["model"] * 2, state={}, turns=turns, **results)


def sample_of(*exchanges):
    (sample,) = episode_samples(episode_of(chain(*exchanges)), [1.0] * len(exchanges))
    return sample


def separate(episode):
    """The same episode with every prompt whole, so that no turns merge."""
    turns, seen = [], {}
    for each in episode.turns:
        tokens = each.reply.tokens
        prompt = [*(seen[each.seat] if tokens.earlier else ()), *tokens.prompt]
        seen[each.seat] = [*prompt, *tokens.reply]
        turns.append(replace(each, reply=replace(each.reply, tokens=replace(tokens, prompt=prompt, earlier=0))))
    return replace(episode, turns=turns)
