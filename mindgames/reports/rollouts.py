"""An evaluation's episodes as NeMo Gym's rollout rows, and its figures in the terms that NeMo Gym publishes."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from mindgames.core import Deal, Episode, InputError, Message, Turn, read_episodes
from mindgames.core.episode import EPISODES_FILE
from mindgames.core.files import write_whole
from mindgames.core.identity import episode_deal
from mindgames.datasets.files import write_rows
from mindgames.datasets.nemo_gym import deal_columns
from mindgames.datasets.rollouts import ROLLOUTS_FILE
from mindgames.evaluation.summary import Summary, read_summary
from mindgames.reports.markdown import code, table
from mindgames.reports.transcripts import answers_of, new_messages, with_results

Item = dict[str, Any]

_THEIR_REWARD = "nemo_gym_reward"  # a run that lacks this metric has it for its score
_COLUMNS = ["Player", "Rollouts", "Success", "Mean reward", "Tool calls", "Reached the call cap"]
_PUBLISHED = ["Qwen3-4B as NeMo Gym published it: 4x4, box 3", "3,200", "5.09%", "-0.29", "7.48", "36%"]


def export_rollouts(run: Path, path: Path) -> int:
    """Write a row for each episode of an evaluation folder, and count them."""
    if path.resolve() == (run / EPISODES_FILE).resolve():
        raise InputError(f"{path} is the evaluation's own record; export to {run / ROLLOUTS_FILE}")
    tasks: dict[int, int] = {}
    rows = (rollout_row(each, tasks.setdefault(episode_deal(each), len(tasks))) for each in read_episodes(run))
    return write_rows(path, rows)


def write_reward_analysis(run: Path) -> Path:
    """Write `reward-analysis.md` for a finished evaluation of Tetris by tool calls."""
    summary = read_summary(run)
    scores = [episode.metrics.get(_THEIR_REWARD, episode.score) for episode in read_episodes(run)]
    players = {", ".join(summary.policies): summary} | {f"bot:{bot}": each for bot, each in summary.baselines.items()}
    parts = [
        "# Reward analysis",
        f"Reward here is NeMo Gym's, which the summary calls `{_THEIR_REWARD}`. Intervals are 95%, clustered by deal.",
        table(_COLUMNS, [*([code(name), *_figures(each)] for name, each in players.items()), _PUBLISHED]),
        f"Rewards run from {min(scores):g} to {max(scores):g}, with median {median(scores):g}."
        f" {scores.count(0):,} rollouts scored 0, as one that makes no move does: more than any loss.",
        "The published run had other deals and another prompt. The bots have the same cap on calls as the model.",
    ]
    write_whole(run / "reward-analysis.md", "\n\n".join(parts) + "\n")
    return run / "reward-analysis.md"


def _figures(summary: Summary) -> list[str]:
    calls, capped = summary.metrics["tool_calls"].mean, summary.metrics["call_cap_rate"].mean
    reward = summary.metrics.get(_THEIR_REWARD, summary.score)
    return [f"{summary.episodes:,}", f"{summary.success:.1%}", f"{reward:.2f}", f"{calls:.2f}", f"{capped:.0%}"]


def rollout_row(episode: Episode, task: int) -> dict[str, Any]:
    """The reward is what `mindgames serve` would pay under the same protocol."""
    if len(episode.rewards) != 1:
        raise InputError(f"NeMo Gym's rows hold one seat, but {episode.game} has {len(episode.rewards)}")
    deal, episode = Deal(episode.game, episode.seed, episode.options), with_results(episode)
    params: Item = {"input": episode.turns[0].messages if episode.turns else []}
    if episode.tools:
        params["tools"] = [{"type": "function", "strict": False, **schema["function"]} for schema in episode.tools]
        outcome: Item = {"reward": episode.score, "success": episode.success}
    else:
        info = {"total_reward": episode.reward, "score": episode.score, "success": episode.success}
        ending = {"terminated": not episode.truncated, "truncated": episode.truncated}
        outcome = {"reward": episode.reward, **ending, "info": info}
    outcome |= {} if episode.judged else {"mask_sample": True}
    response = {
        "id": f"resp_{task}_{episode.repeat}",
        "object": "response",
        "created_at": 0,  # an episode records no time
        "model": episode.policies[0].partition(":")[2] or episode.policies[0],
        "output": list(_items(episode)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": params.get("tools", []),
    }
    indices = {"_ng_task_index": task, "_ng_rollout_index": episode.repeat}
    return {**deal_columns(deal), **indices, "responses_create_params": params, "response": response, **outcome}


def _items(episode: Episode) -> Iterator[Item]:
    for number, (turn, (_, new)) in enumerate(zip(episode.turns, new_messages(episode), strict=True)):
        if number and not episode.tools:
            yield from map(_observation, new[-1:])
        (calls, rest), said = answers_of(episode, turn), turn.said(bool(episode.tools))
        # The form has no call without an output, so a reply whose calls all went unanswered stays text.
        made = [
            (each, sent)
            for each, sent in zip(calls, said.get("tool_calls", ()), strict=True)
            if each.result is not None
        ]
        yield from _said(turn, said["content"].strip() if made else turn.reply.text, number)
        for each, sent in made:
            as_written = {"arguments": each.call.text} if each.call.fault else {}
            yield {"type": "function_call", "call_id": sent["id"], **sent["function"], **as_written}
        for each, sent in made:
            yield {"type": "function_call_output", "call_id": sent["id"], "output": each.result}
        yield from map(_observation, rest)


def _observation(message: Message) -> Item:
    return {"type": "message", "role": "user", "content": message["content"]}


def _said(turn: Turn, text: str, number: int) -> Iterator[Item]:
    if turn.reply.reasoning:
        summary = [{"type": "summary_text", "text": turn.reply.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        yield {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": content}
