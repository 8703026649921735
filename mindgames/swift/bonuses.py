"""What the user's own reward functions add to each episode."""

from collections.abc import Sequence
from typing import Any, Protocol

from swift.rl_core.data import GRPOSample

from mindgames.core import Episode
from mindgames.environments.rows import env_config, environment_class
from mindgames.rl.packed import unpacked
from mindgames.swift.ranks import from_first


class Rewarder(Protocol):
    """What this needs of the trainer."""

    accelerator: Any
    train_dataset: Any
    num_generations: int
    reward_funcs: list[Any]
    reward_func_names: list[str]
    reward_weights: Any
    _metrics: dict[str, dict[str, list[float]]]

    def _compute_rewards_per_func(self, samples: list[Any]) -> Any: ...


def score_bonuses(trainer: Rewarder, episodes: Sequence[Episode], rows: Sequence[int]) -> list[float]:
    """The weighted sum of each episode's bonuses. Each rank scores a share, as in ms-swift, and gets them all."""
    if not trainer.reward_funcs:
        return [0.0] * len(episodes)
    size = len(episodes) // trainer.accelerator.num_processes
    share = from_first(lambda ranks: [episodes[rank * size : (rank + 1) * size] for rank in range(ranks)])
    numbered = enumerate(map(unpacked, share), start=trainer.accelerator.process_index * size)
    samples = [
        _completion(each, trainer.train_dataset[rows[n]], n, n // trainer.num_generations) for n, each in numbered
    ]
    rewards = trainer._compute_rewards_per_func(samples)[:, :-1]  # the last column is the game's own reward
    for name, column in zip(trainer.reward_func_names, rewards.T, strict=False):
        trainer._metrics["train"][f"rewards/{name}/mean"].append(column.nanmean().item())
    return (rewards * trainer.reward_weights[:-1]).nansum(dim=1).tolist()


def _completion(episode: Episode, row: dict[str, Any], number: int, group: int) -> Any:
    """The model's conversations, each once, in the order of their ends. So `completions` are the last replies."""
    places = {id(turn): place for place, turn in enumerate(episode.own_turns)}
    runs = sorted((run for run in episode.conversations if id(run[-1]) in places), key=lambda run: places[id(run[-1])])
    turns = [turn for run in runs for turn in run]
    messages = [message for *_, last in runs for message in (*last.messages, _said(last.reply.text))]
    sample = GRPOSample.from_row({**_as_written(row), "messages": messages or [_said("")]})
    sample.prompt_id, sample.request_id = f"prompt_{group}", f"episode_{number}"
    sample.response_token_ids = [turn.reply.tokens.reply for turn in turns if turn.reply.tokens] or [[]]
    sample.finish_reason = turns[-1].reply.finish_reason if turns else "length"
    sample.rollout_infos = {"total_reward": episode.own.reward, "num_turns": len(episode.turns), "episode": episode}
    return sample


def _as_written(row: dict[str, Any]) -> dict[str, Any]:
    """An environment's row as its user wrote it. A run hands it to the trainer inside a row of ours."""
    options = env_config(row)
    if ":" not in (name := str(options.get("name"))) or not environment_class(name):
        return row
    config = options.get("config", {}) | ({"seed": options["seed"]} if "seed" in options else {})
    return row | {"env_config": config} | options.get("row", {})


def _said(text: str) -> dict[str, str]:
    return {"role": "assistant", "content": text}
