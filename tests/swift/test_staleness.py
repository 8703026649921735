"""Play that goes on while the trainer learns, on one real vLLM server."""

import atexit
import json
import time
from dataclasses import replace

import pytest

from mindgames import read_episodes
from mindgames.core import Deal, Sampling
from mindgames.rl.schedule import Match
from mindgames.runtime.ports import ask
from mindgames.swift.flags import GAMES_ROUTE
from tests.swift import harness
from tests.swift.harness import HANABI, TETRIS, build, flags_for, launch, metrics, plugins
from tests.swift.test_stock_flags import QUESTION, ROWS

pytestmark = pytest.mark.slow


def served(qwen, server, folder, rows, settings=None, **flags):
    """A trainer in this process, which outlives the server."""
    from mindgames.swift.mends import mend_process

    mend_process()  # ms-swift connects before it loads the plugin
    own = harness.AS_ON_A_GPU | server | {"vllm_server_group_port": harness.free_port()}
    # ms-swift keeps the way of checkpointing that a process's first trainer chose, which may not suit DDP.
    own["gradient_checkpointing"] = False
    trainer = build(flags_for(qwen, folder, rows, "server", **own | flags), **settings or {})
    atexit.unregister(trainer.vllm_client.close_communicator)
    return trainer


def games_in_play(server):
    return int(ask("127.0.0.1", server["vllm_server_port"], GAMES_ROUTE, 60))


@pytest.mark.matrix
def test_async_generate_trains_on_batches_as_stale_as_stock_ms_swifts(qwen, server, tmp_path):
    """Ours runs on two ranks, with the other flags that make them wait for each other."""
    flags = harness.AS_ON_A_GPU | server | {"tuner_type": "lora", "async_generate": True, "max_steps": 3}
    flags |= {"external_plugins": plugins("user_rewards", "watch_staleness"), "reward_funcs": "brevity"}
    more = {"dynamic_sample": True, "max_resample_times": 1, "log_entropy": True, "ddp_backend": "gloo"}
    ages = {}
    for name, rows, own, variables in [
        ("ours", [QUESTION], more, {"NPROC_PER_NODE": "2"}),
        ("stock", ROWS * 3, {"per_device_train_batch_size": 16}, {}),
    ]:
        own = flags | own | {"vllm_server_group_port": harness.free_port()}
        launch(
            flags_for(qwen, tmp_path / name, rows, "server", **own), AGES=str(tmp_path / f"{name}.json"), **variables
        )
        ages[name] = json.loads((tmp_path / f"{name}.json").read_text())
    assert ages["ours"] == ages["stock"] == [0, 1, 1]
    assert all(line["entropy/min"] < line["entropy/max"] for line in metrics(tmp_path / "ours"))


@pytest.mark.parametrize("tuner", ["lora", *harness.in_matrix("full")])
def test_a_reply_that_a_sync_interrupts_has_the_log_probs_of_the_weights_that_wrote_each_token(
    qwen, server, tmp_path, tuner
):
    import torch

    def read(tokens):
        ids = torch.tensor([*tokens.prompt, *tokens.reply])
        with torch.no_grad():
            table = (trainer.model(ids[None]).logits[0, len(tokens.prompt) - 1 : -1].float() / 4).log_softmax(-1)
        return (table[range(len(tokens.reply)), list(tokens.reply)] - torch.tensor(list(tokens.logprobs))).abs()

    def move_weights(by):
        torch.manual_seed(0)
        for weight in (weight for weight in trainer.model.parameters() if weight.requires_grad):
            weight.data += by * torch.randn_like(weight)

    flags = {"tuner_type": tuner, "temperature": 4, "max_completion_length": 150}
    trainer = served(qwen, server, tmp_path, [TETRIS], **flags)
    deal = replace(TETRIS, seed=1, options=TETRIS.options | {"max_steps": 2})
    matches = [Match(deal, repeat) for repeat in range(16)]
    trainer.rollouts.start([Match(deal)], Sampling(max_tokens=1))()
    began = time.monotonic()
    trainer.rollouts.start(matches, Sampling(max_tokens=10))()
    twenty_tokens = time.monotonic() - began

    wait = trainer.rollouts.start(matches)
    time.sleep(twenty_tokens)
    move_weights(0.1)
    trainer.state.global_step = 1
    trainer.rollouts.start([Match(deal)], Sampling(max_tokens=1))()
    replies = [turn.reply for episode in wait().episodes for turn in episode.turns]
    by_new = [read(reply.tokens) for reply in replies]
    move_weights(-0.1)
    by_old = [read(reply.tokens) for reply in replies]

    interrupted = 0
    for reply, old, new in zip(replies, by_old, by_new, strict=True):
        errors = [torch.cat([old[:place], new[place:]]).mean() for place in range(len(old) + 1)]
        assert min(errors) < 0.01
        assert errors[0] < 0.01 or reply.policy_version == 0
        interrupted += min(errors[0], errors[-1]) > 3 * min(errors) and len(old) > 20
    assert interrupted and {reply.policy_version for reply in replies} == {0, 1}


def test_four_batches_in_play_are_trained_in_the_order_dealt_also_after_a_resume(qwen, server, tmp_path):
    """The pool keeps one snapshot, so a batch in play needs some that have left it."""
    rows = [replace(HANABI, seats=("model", "pool")), TETRIS]
    flags = {"tuner_type": "lora", "learning_rate": 1e-2, "generation_batch_size": 8, "save_steps": 3, "max_steps": 7}
    settings = {"max_staleness": 4, "sample_episodes": 8, "pool": {"snapshots": 1, "snapshot_every": 1}}
    settings["pool"]["members"] = ["past"]

    def train(resume_from=None):
        trainer = served(qwen, server, tmp_path, rows, settings, **flags)
        trainer.train(resume_from)
        assert not games_in_play(server)
        return trainer.learner, list(read_episodes(tmp_path / "rollouts"))

    for resume_from, first in ((None, 0), (str(tmp_path / "checkpoint-3"), 3)):
        learner, episodes = train(resume_from)
        for step in range(1, 8):
            dealt = sorted((deal.seed, repeat) for deal, repeat in learner.deal(step - 1).matches)
            assert sorted((each.seed, each.repeat) for each in episodes if each.step == step) == dealt
        later = [each for each in episodes if each.step > first]
        ages = {each.step - 1 - turn.reply.policy_version for each in later for turn in each.own_turns}
        assert min(ages) == 0 and 1 < max(ages) <= 4
        assert min(turn.reply.policy_version for each in later for turn in each.own_turns) == first
        assert max(line["logprob_gap"] for line in metrics(tmp_path)) < 0.05
    assert max(line["staleness"] for line in metrics(tmp_path)) > 1


def test_games_end_with_the_trainer_that_asked_for_them(server, tmp_path):
    from mindgames.datasets.rows import row_from_deal
    from mindgames.swift.flags import PLAY_ROUTE
    from mindgames.swift.served import Server

    endless = Deal(f"{plugins('endless_game')[-1]}:Endless", 1)
    body = {"infer_requests": [{"data_dict": row_from_deal(endless)}] * 3, "request_config": {"max_tokens": 2}}
    with Server(f"http://127.0.0.1:{server['vllm_server_port']}").post(PLAY_ROUTE, body):
        time.sleep(1)
        assert games_in_play(server) == 3
    while games_in_play(server):
        time.sleep(0.1)
