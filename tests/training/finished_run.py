"""A training folder as a finished run leaves it, private files included."""

import json

from mindgames.core import Ending, Episode, Reply, Turn
from mindgames.evaluation.summary import summarize
from tests.evaluation.played import made_up, save

SECRET = "hf_" + "s" * 34


def append(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as stream:
        stream.write(text)


def metrics_line(step, **changes):
    figures = {"score": step, "success": 0.5, "reward": 0.1, "invalid_rate": 0.0, "tied_groups": 0.25}
    return json.dumps({"version": 1, "step": step, **figures, "rollout_seconds": 2.0, **changes}) + "\n"


def rollout_line(step):
    prompts = [[{"role": "system", "content": "Rules"}, {"role": "user", "content": f"View {n}"}] for n in range(2)]
    turns = [Turn(0, {}, messages, Reply("<b>play 0</b>"), [1.0], "play 0") for messages in prompts]
    outcome = {"reward": 2.0, "rewards": [2.0], "score": 2.0, "success": False, "ending": Ending.FINISHED}
    episode = Episode(game="demo", seed=1, step=step, options={}, policies=["model"], state={}, turns=turns, **outcome)
    return episode.to_json() + "\n"


def finished_run(folder, steps=3):
    append(
        folder / "recipe.yaml",
        f"game: hanabi\noptions: {{players: 3}}\nmodel: Qwen/Qwen3-8B\nswift: {{hub_token: {SECRET}}}\n",
    )
    append(
        folder / "model/adapter_config.json", json.dumps({"base_model_name_or_path": "/cache/snapshots/abc", "r": 8})
    )
    append(folder / "model/adapter_model.safetensors", "weights")
    append(folder / "model/tokenizer.json", "{}")
    for private in ("model/args.json", "model/optimizer.pt", "model/training_args.bin", "logs/trainer.log", ".env"):
        append(folder / private, SECRET)
    for stage, scores in (("before", [1.0, 1.0, 2.0, 1.0]), ("after", [9.0, 10.0, 10.0, 9.0])):
        episodes = [made_up(seed, score) for seed, score in enumerate(scores)]
        summary = summarize(episodes).model_copy(update={"baselines": {"random": summarize([made_up(0, 0.5)])}})
        summary.write(save(folder / "eval" / stage, episodes))
    for step in range(1, steps + 1):
        append(folder / "metrics.jsonl", metrics_line(step))
        append(folder / "rollouts/episodes.jsonl", rollout_line(step))
    return folder
