"""What a step of long replies costs outside the model: in the server's event loop, and on each of the trainer's ranks.

    python benchmarks/host_cost.py [--games 128] [--reply 2500] [--ranks 4]

The games are the expert's, with made-up replies. The peer is ms-swift's own way: lists in JSON, whole on every rank.
Each side takes two steps, and the second is measured, since a trainer still holds one batch as the next arrives.
"""

import argparse
import asyncio
import json
import multiprocessing
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import starmap
from types import SimpleNamespace

import psutil
import torch
import torch.distributed as dist
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from swift.arguments import BaseArguments
from swift.rlhf_trainers.vllm_client import VLLMInferClient

import mindgames
from mindgames.core import Deal, Episode, Tokens
from mindgames.policies.renderer import Renderer
from mindgames.policies.template import Template
from mindgames.rl.learner import Learner
from mindgames.rl.packed import packed, to_bytes
from mindgames.rl.settings import LearnerSettings, TrainerSettings
from mindgames.runtime.ports import free_port
from mindgames.swift.batches import divide
from mindgames.swift.flags import PLAY_ROUTE
from mindgames.swift.logprobs import LogprobReader
from mindgames.swift.open_games import framed
from mindgames.swift.rollouts import shared_out
from mindgames.swift.served import Server
from mindgames.swift.update import Update

GROUP = 16
USAGE = ("prompt_tokens", "completion_tokens", "total_tokens")
BUDGET = TrainerSettings().token_budget


def expert_games(count):
    bot = mindgames.make_policy("bot:expert")
    played = (asyncio.run(mindgames.play(mindgames.make("hanabi", seed=seed), bot)) for seed in range(count))
    # No group is tied, so that every turn is trained on.
    return [replace(game, policies=["model"] * 2, rewards=[game.seed / 7] * 2) for game in played]


def loop_seconds(work):
    """The CPU of the thread that runs the event loop, and that of the whole process."""
    began = time.thread_time(), time.process_time()
    result = work()
    return result, time.thread_time() - began[0], time.process_time() - began[1]


def encode_prompts(games, model):
    template = BaseArguments(model=model, model_type="llama", template="chatml", use_hf=True).get_template()
    ours, thread = Renderer(Template(template.tokenizer)), ThreadPoolExecutor(1)
    template.set_mode("vllm")

    async def in_loop(game):
        return [template.encode({"messages": turn.messages})["input_ids"] for turn in game.turns]

    async def beside(game):
        loop = asyncio.get_running_loop()
        return [await loop.run_in_executor(thread, ours.start, turn.messages) for turn in game.turns]

    async def play_all(encode):
        return await asyncio.gather(*map(encode, games))

    expected, peer, _ = loop_seconds(lambda: asyncio.run(play_all(in_loop)))
    found, seconds, in_all = loop_seconds(lambda: asyncio.run(play_all(beside)))
    assert found == expected
    tokens = [len(prompt) for game in found for prompt in game]
    print(f"{len(tokens):,} turns, with prompts of {sum(tokens) / len(tokens):.0f} tokens")
    print(f"event loop, prompts: peer {peer:.1f} s, ours {seconds:.1f} s, and {in_all - seconds:.1f} s in a thread")
    return found


def encode_records(games, prompts, length):
    """Each answer as it leaves the server's worker, which pickles it."""
    rng, answers, seconds = random.Random(0), {"peer": [], "ours": []}, {"peer": 0.0, "ours": 0.0}
    ids = rng.choices(range(49_000), k=100_000 + length)
    logprobs = (-torch.rand(len(ids), generator=torch.Generator().manual_seed(0))).tolist()
    text = 'The next seat holds a red 2, so "hint" it.\n' * (length // 11)

    def record(game, lists, make):
        replies = (mindgames.Reply(text, finish_reason="stop", tokens=make(*each)) for each in lists)
        return replace(
            game, turns=[replace(turn, reply=reply) for turn, reply in zip(game.turns, replies, strict=True)]
        )

    def answer(side, game, lists):
        if side == "peer":
            infos = {"episode": record(game, lists, Tokens).to_json()}
        else:
            infos = {"packed": to_bytes(record(game, lists, packed))}
        pickle.dumps(infos)
        return infos

    for game, encoded in zip(games, prompts, strict=True):
        starts = zip(encoded, rng.sample(range(100_000), len(encoded)), strict=True)
        lists = [(prompt, ids[at : at + length], logprobs[at : at + length]) for prompt, at in starts]
        for side in answers:
            began = time.thread_time()
            answers[side].append(answer(side, game, lists))
            seconds[side] += time.thread_time() - began
    sizes = {side: sum(len(*infos.values()) for infos in answers[side]) / 1e9 for side in answers}
    print("event loop, record:", ", ".join(f"{side} {seconds[side]:.1f} s for {sizes[side]:.2f} GB" for side in sizes))
    return answers


def serve(answers, port):
    """The plugin's route and ms-swift's, over answers that are ready."""

    app, response = FastAPI(), {"model": "", "choices": [], "usage": dict.fromkeys(USAGE, 0)}
    app.get("/health/")(lambda: "ok")
    app.post("/infer/")(lambda: [{"response": response, "rollout_infos": each} for each in answers["peer"]])
    app.post(PLAY_ROUTE)(lambda: StreamingResponse(starmap(framed, enumerate(answers["ours"]))))
    config = uvicorn.Config(app, host="127.0.0.1", port=port, log_level="error")
    threading.Thread(target=uvicorn.Server(config).run, daemon=True).start()


def rank(side, number, ranks, games, port, group_port):
    """All of a step but the model's passes: receive, credit, plan, and make each pass's tensors."""
    if side == "ours":
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{group_port}", rank=number, world_size=ranks)
    client, cpu = VLLMInferClient(hosts=["127.0.0.1"], server_ports=[port]), torch.device("cpu")
    learner = Learner([Deal("hanabi")], LearnerSettings(groups_per_step=games // GROUP, group_size=GROUP))
    accelerator = SimpleNamespace(device=cpu, num_processes=ranks)
    flags = {"loss_type": "dapo", "beta": 0, "compute_entropy": False, "overlong_filter": False}
    trainer = SimpleNamespace(accelerator=accelerator, is_taught=False, **flags)

    def step():
        if side == "ours":
            attempts = [] if number else [*Server(client.base_urls[0]).play({n: {} for n in range(games)}, {}).values()]
            batch = learner.credit(learner.deal(0), shared_out(attempts, 0.0).episodes)
            passes = Update(trainer, batch.samples, BUDGET).passes
        else:
            outputs = client.infer([{}], {})
            episodes = [Episode.from_dict(json.loads(output.rollout_infos["episode"])) for output in outputs]
            batch = learner.credit(learner.deal(0), episodes)
            passes = divide(batch.samples, BUDGET, ranks, batch.samples[0])[number]
        for each in passes:
            Update._collate(SimpleNamespace(_trainer=trainer), each.samples)
            LogprobReader._shared_logits(None, lambda **inputs: SimpleNamespace(logits=[None]), each.samples, cpu)
        return batch, passes

    idle, held = psutil.Process().memory_info().rss, [step()]
    began = time.process_time()
    held.append(step())
    seconds = time.process_time() - began
    with open("/proc/self/status") as status:  # unlike ru_maxrss, this does not begin at the parent's
        peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    turns = sum(len(each.samples) for each in held[-1][1])
    print(f"{side}, rank {number}: {seconds:.1f} s, {(peak - idle) / 1e9:.2f} GB more than idle, {turns} turns")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    for name, default in {"games": 128, "reply": 2500, "ranks": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    games, port, spawn = expert_games(args.games), free_port(), multiprocessing.get_context("spawn")
    serve(encode_records(games, encode_prompts(games, args.tokenizer), args.reply), port)
    # Every rank of the peer does the same work, so one stands for all, and is spared sending the batch to the rest.
    for side, count in (("ours", args.ranks), ("peer", 1)):
        shared = args.ranks, args.games, port, free_port()
        processes = [spawn.Process(target=rank, args=(side, number, *shared)) for number in range(count)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()


if __name__ == "__main__":
    main()
