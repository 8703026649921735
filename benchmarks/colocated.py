"""The decode steps of colocated play, in real vLLM: a game's next turn sent as its reply ends, or once all have ended.

    python benchmarks/colocated.py [--games 32] [--turns 12] [--reply 24]

The model is random, and ends its reply after each token with the same chance, so that lengths are geometric.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

from mindgames.runtime.ports import free_port
from mindgames.swift.flags import CPU_ENVIRONMENT

ALONE = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}


def build_model(folder, deal, reply):
    """Its logits are nearly equal, but for the end token's."""
    import torch
    from transformers import AutoModelForCausalLM

    from mindgames.training.small.model import build_small_model

    model = AutoModelForCausalLM.from_pretrained(build_small_model([deal], folder, layers=1))
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 100  # so that the last state is the same vector, whatever was read
        model.lm_head.weight.zero_()
        odds = torch.tensor(model.config.vocab_size / reply)
        model.lm_head.weight[model.config.eos_token_id, 0] = odds.log() / model.config.hidden_size**0.5
    model.save_pretrained(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"games": 32, "turns": 12, "reply": 24}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    os.environ.update(CPU_ENVIRONMENT | ALONE, MASTER_PORT=str(free_port()))
    from update_speed import build_trainer

    from mindgames.core import Deal
    from mindgames.swift import colocated
    from mindgames.swift.flags import trainer_flags

    options = {"variant": "mini", "style": "terse", "max_steps": args.turns, "retries": 10}
    matches = [(Deal("hanabi", seed, options), 0) for seed in range(args.games)]
    with tempfile.TemporaryDirectory() as name:
        build_model(Path(name), matches[0][0], args.reply)
        flags = {"max_completion_length": 8 * args.reply, "temperature": 1, "top_k": -1, "top_p": 1}
        flags |= trainer_flags("colocate", cpu=True) | {"vllm_max_model_len": 2048, "vllm_max_num_seqs": args.games}
        trainer = build_trainer(Path(name), {"env_config": {"name": "hanabi"}}, **flags)
        engine, steps = trainer.engine.engine, {}
        decoder = colocated.Decoder
        for side, in_rounds in (("waiting for the slowest", True), ("ours", False)):
            chosen = mock.patch.object(colocated, "Decoder", lambda *args, way=in_rounds: decoder(*args[:3], way))
            with chosen, mock.patch.object(engine, "step", wraps=engine.step):
                episodes = trainer.rollouts.start(matches)().episodes
                steps[side] = engine.step.call_count
            lengths = [len(turn.reply.tokens.reply) for episode in episodes for turn in episode.turns]
            replies = f"{len(lengths)} replies of {fmean(lengths):.1f} tokens, deviation {stdev(lengths):.1f}"
            print(f"{side}: {steps[side]:,} decode steps for {replies}")
        print(f"{steps['ours'] / steps['waiting for the slowest']:.2f}x the steps")


if __name__ == "__main__":
    main()
