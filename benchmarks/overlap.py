"""The server split with strict alternation and with overlap, against one real vLLM server, one CPU core a side.

python benchmarks/overlap.py              # step time, where both halves have much to do
python benchmarks/overlap.py --learning   # held-out success after the same number of steps, at each staleness
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_rel

from mindgames.core import Deal
from mindgames.core.episode import METRICS_FILE
from mindgames.datasets.rows import row_from_deal
from mindgames.runtime.ports import free_port
from mindgames.swift.flags import CPU_ENVIRONMENT, command, rollout_flags, trainer_flags
from mindgames.swift.settings import plugin_variables
from mindgames.training.recipe import load_recipe
from mindgames.training.small.model import build_small_model
from mindgames.training.small.warm_start import warm_start

RECIPE = load_recipe("small-tetris")
(TETRIS,) = RECIPE.deals()
# The small model's tokenizer spells these prompts out letter by letter, which gives the trainer more work than
# the server. On its own short prompts the server is ten times slower, and overlap has nothing to hide.
WORDY_TETRIS = Deal("tetris", None, TETRIS.options | {"max_steps": 12, "style": "full"})
WARM_UP_STEPS = 2
HELD_OUT_DEALS = 1000


def start(program, flags, core, log, **variables):
    environment = os.environ | CPU_ENVIRONMENT | {"OMP_NUM_THREADS": "1", "MASTER_PORT": str(free_port())} | variables
    pinned = ["taskset", "--cpu-list", str(sorted(os.sched_getaffinity(0))[core]), *command(program, flags)]
    with log.open("w") as file:
        return subprocess.Popen(pinned, env=environment, stdout=file, stderr=file, start_new_session=True)


def train(folder, shared, deal, settings, **flags):
    """One run's line of figures for each step."""
    out = Path(tempfile.mkdtemp(dir=folder))
    (out / "rows.jsonl").write_text(json.dumps(row_from_deal(deal)))
    usual = {"dataset": out / "rows.jsonl", "output_dir": out, "add_version": False, "report_to": "none"}
    usual |= {"tuner_type": "full", "num_generations": 8, "max_completion_length": 12, "temperature": 1}
    usual |= {"vllm_server_group_port": free_port(), "vllm_server_timeout": 600}
    flags = trainer_flags("server", cpu=True) | shared | usual | flags
    if start("rlhf", flags, 1, out / "log", **plugin_variables(settings)).wait():
        raise SystemExit((out / "log").read_text()[-3000:])
    return [json.loads(line) for line in (out / METRICS_FILE).read_text().splitlines()]


def compare_time(folder, shared, steps):
    flags = {"max_steps": steps, "generation_batch_size": 64, "learning_rate": 1e-5, "beta": 0.04}
    flags |= {"gradient_checkpointing": False}
    means = {}
    for overlap in (False, True):
        lines = train(folder, shared, WORDY_TETRIS, {"max_staleness": int(overlap)}, **flags)[WARM_UP_STEPS:-1]
        means[overlap] = {
            part: fmean(line[f"{part}_seconds"] for line in lines) for part in ("rollout", "train", "step")
        }
        times = ", ".join(f"{part} {seconds:.2f} s" for part, seconds in means[overlap].items())
        print(f"{'overlap' if overlap else 'alternation'}: {times}")
    for overlap, name in ((False, "an alternating step"), (True, "its own")):
        slower_half = max(means[overlap]["rollout"], means[overlap]["train"])
        print(f"an overlapped step takes {means[True]['step'] / slower_half:.2f}x the slower half of {name}")


def compare_learning(folder, shared, steps, seeds, stalenesses):
    """With the settings of `small-tetris`, half of its batch, and no warm-up."""
    flags = {
        "max_steps": steps,
        "num_generations": RECIPE.group_size,
        "beta": RECIPE.beta,
        "scale_rewards": RECIPE.trainer.scale_rewards,
    }
    flags |= {"learning_rate": RECIPE.learning_rate, "lr_scheduler_type": RECIPE.schedule, "warmup_steps": 0}
    flags["generation_batch_size"] = RECIPE.group_size * RECIPE.groups_per_step // 2

    def run(staleness, seed, **changes):
        measured = {"eval_every": changes.get("max_steps", steps), "eval_episodes": HELD_OUT_DEALS}
        settings = {"max_staleness": staleness, "credit": RECIPE.trainer.credit, **measured}
        return train(folder, shared, TETRIS, settings, **flags | changes, seed=seed)

    start = run(0, 0, max_steps=1, learning_rate=0)[-1]["eval_success"]
    print(f"warm start: {start:.1%} of {HELD_OUT_DEALS} held-out deals")
    success = {staleness: [] for staleness in stalenesses}
    for seed in range(seeds):
        for staleness, found in success.items():
            lines = run(staleness, seed)
            found.append(100 * lines[-1]["eval_success"])
            age, drifted = (fmean(line.get(name, 0) for line in lines) for name in ("staleness", "drifted_share"))
            print(
                f"seed {seed}, staleness {staleness}: {found[-1]:.1f}%, age {age:.2f}, drifted {drifted:.2%}",
                flush=True,
            )
    for place, (staleness, found) in enumerate(success.items()):
        print(f"staleness {staleness}: {fmean(found):.1f}%")
        for other in stalenesses[: min(place, 2)]:
            low, high = ttest_rel(found, success[other]).confidence_interval()
            print(f"  beside {other}: {fmean(found) - fmean(success[other]):+.1f} [{low:+.1f}, {high:+.1f}]")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--learning", action="store_true")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--staleness", type=int, nargs="+", default=[0, 1, 2, 4])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        untrained = build_small_model([TETRIS], folder / "untrained")
        model = warm_start(untrained, [TETRIS], folder / "model", RECIPE.warm_start)
        port, shared = free_port(), {"model": model, "use_hf": True}
        address = {"host": "127.0.0.1", "port": port, "vllm_max_model_len": 2048}
        server = start("rollout", rollout_flags(cpu=True) | shared | address, 0, folder / "server.log")
        shared |= {"vllm_server_host": "127.0.0.1", "vllm_server_port": port}
        try:
            if args.learning:
                compare_learning(folder, shared, args.steps or 80, args.seeds, args.staleness)
            else:
                compare_time(folder, shared, args.steps or 9)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
