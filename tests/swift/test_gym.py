"""An `Env` under ms-swift's own commands, with the plugin added."""

import asyncio
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests

from mindgames import read_episodes
from mindgames.core import Deal, InputError, Reply, Sampling
from mindgames.datasets.rows import row_from_deal
from mindgames.rl.api_seat import Api
from mindgames.rl.guests import Guests
from mindgames.rl.schedule import Match
from mindgames.runtime.ports import ask, free_port
from mindgames.swift.flags import CPU_ENVIRONMENT, PLAY_ROUTE, PLUGIN, command, rollout_flags
from tests.environments.openenv_process import openenv  # noqa: F401
from tests.swift.harness import CONTEXT, TETRIS, build, flags_for, launch, metrics
from tests.training.running import PATIENCE, PLUGINS, Running

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

ECHO = {"external_plugins": [PLUGIN, PLUGINS / "echo_env.py"]}
GYM = ECHO | {"multi_turn_scheduler": "gym_scheduler", "gym_env": "echo", "use_gym_env": True, "max_turns": 2}
SMALL = {"num_generations": 2, "generation_batch_size": 4, "max_completion_length": 2}
QUESTIONS = [{"problem": f"Down {n}", "worth": n, "env_config": {"factor": 10}} for n in range(10)]


def paid(episode, rate=0.25):
    return sum(rate * (1 + len(turn.reply.text)) for turn in episode.turns)


def test_questions_are_played_rewarded_and_held_out(player, tmp_path):
    flags = flags_for(player, tmp_path, QUESTIONS, **GYM | SMALL, reward_funcs="worth")
    trainer = build(flags | {"dataset": f"{flags['dataset']}#40"}, eval_every=1)
    trained = {deal.options["row"]["problem"] for step in range(20) for _, deal in trainer.learner.schedule.batch(step)}
    (reported,) = {deal.options["row"]["problem"] for deal in trainer.learner._curve._deals}
    assert len(trained) == 9 and reported not in trained

    trainer.train()
    episodes = [episode for group in trainer._batch.groups for episode in group]
    asked = [int(episode.turns[0].messages[0]["content"].split()[1]) for episode in episodes]
    assert [(len(each.turns), each.reward) for each in episodes] == [(2, paid(each)) for each in episodes]
    assert trainer.state.log_history[0]["rewards/Worth/mean"] == 10 * sum(asked) / 4
    assert "eval_score" in metrics(tmp_path)[0]


def test_a_run_that_trained_on_every_question_cannot_resume_to_report_some(player, tmp_path):
    flags = flags_for(player, tmp_path, QUESTIONS, **GYM | SMALL)
    build(flags).train()
    with pytest.raises(InputError, match="rows that would now be held out"):
        build(flags | {"max_steps": 2}, eval_every=1).train(str(tmp_path / "checkpoint-1"))


def test_a_reward_function_reads_the_row_that_a_run_has_wrapped(player, tmp_path):
    options = {"max_steps": 1, "config": {"factor": 10}, "row": {"problem": "Down", "worth": 3}}
    flags = flags_for(player, tmp_path, [Deal("swift:echo", None, options)], **ECHO | SMALL, reward_funcs="worth")
    (trainer := build(flags)).train()
    assert trainer.state.log_history[0]["rewards/Worth/mean"] == 30


@pytest.mark.parametrize(
    ("rows", "flags", "advice"),
    [
        (QUESTIONS, {"multi_turn_scheduler": "math_tip_trick", "use_gym_env": True}, "write its rules as an Env"),
        ([TETRIS], {"multi_turn_scheduler": "math_tip_trick", "reward_funcs": "format"}, "write its rules as an Env"),
        ([TETRIS], {"max_turns": 2}, "max_steps"),
    ],
)
def test_what_cannot_be_played_is_refused(player, tmp_path, rows, flags, advice):
    with pytest.raises(InputError, match=advice):
        build(flags_for(player, tmp_path, rows, **flags))


def test_a_scheduler_and_a_reward_of_ones_own_train_as_in_ms_swift(player, tmp_path):
    flags = {"multi_turn_scheduler": "thinking_tips_scheduler", "max_turns": 2, "reward_funcs": "format"}
    trainer = build(flags_for(player, tmp_path, QUESTIONS, **flags))
    assert type(trainer.multi_turn_scheduler).__name__ == "ThinkingModelTipsScheduler"


@pytest.mark.parametrize("state", ["stuck", "closing"])
def test_ctrl_c_lets_every_environment_of_a_rank_close(tmp_path, state):
    from mindgames.swift.turns import play_share

    (tmp_path / state).touch()
    options = {"max_steps": 1, "plugin": str(PLUGINS / "echo_env.py"), "config": {"folder": str(tmp_path)}}
    matches, asked = [Match(Deal("swift:echo", seed, options)) for seed in range(6)], []

    async def respond(frozen, request):
        asked.append(request)
        if len(asked) == len(matches):
            asyncio.get_running_loop().call_later(0.01, signal.raise_signal, signal.SIGINT)
        return Reply("Down")

    with pytest.raises(KeyboardInterrupt):
        play_share(matches, respond, Guests(Api(), Sampling(), tmp_path), lambda seat: False)
    assert (tmp_path / "events").read_text().count("close") == 6


def serving(model, folder, **flags):
    own = {"model": model, "host": "127.0.0.1", "port": free_port(), "vllm_max_model_len": CONTEXT, "use_hf": True}
    argv = command("rollout", rollout_flags(cpu=True) | own | {"enable_thinking": False} | GYM | flags)
    server = Running(["setsid", *argv], folder, **CPU_ENVIRONMENT)
    server.port = own["port"]
    server.until(lambda: ask("127.0.0.1", server.port, "/health/", 5) is not None)
    return server


def post(server, route, rows):
    asked = [
        {"messages": [{"role": "user", "content": "Hi"}], "data_dict": row, "uuid": str(n)}
        for n, row in enumerate(rows)
    ]
    body = {"infer_requests": asked, "request_config": {"max_tokens": 2, "temperature": 0, "return_details": True}}
    with requests.Session() as session:
        session.trust_env = False
        return session.post(f"http://127.0.0.1:{server.port}{route}", json=body, timeout=PATIENCE)


def stop_in_mid_batch(server, folder, number):
    """As a terminal or a cluster's scheduler does, to every process. Counts what the environments saw."""
    (folder / "stuck").touch()
    (events := folder / "events").write_text("")
    rows = [row_from_deal(Deal("swift:echo", seed, {"config": {"folder": str(folder)}})) for seed in range(6)]
    with ThreadPoolExecutor() as thread:
        thread.submit(post, server, PLAY_ROUTE, rows)
        try:
            server.until(lambda: events.read_text().count("waiting") >= 12)
            os.killpg(server.process.pid, number)
            server.survivors(within=30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.process.pid, signal.SIGKILL)
    return Counter(events.read_text().split())


@pytest.mark.matrix
def test_a_server_with_the_flags_is_the_only_side_that_needs_them(qwen, tmp_path):
    raw, totals = [{"problem": "Down", "env_config": config} for config in ({}, {"name": "loud"})], []
    for scheduler, number in (("gym_scheduler", signal.SIGINT), ("mindgames", signal.SIGTERM)):
        with serving(qwen, folder := tmp_path / scheduler, multi_turn_scheduler=scheduler) as server:
            answers = post(server, "/infer/", raw).json()
            totals.append([answer["rollout_infos"]["total_reward"] for answer in answers])
            if scheduler == "gym_scheduler":
                assert all(answer["response_token_ids"] for answer in answers)  # as a stock trainer needs them
                address = {"vllm_server_host": "127.0.0.1", "vllm_server_port": server.port}
                own = ECHO | SMALL | address | {"model_type": None, "template": None, "ddp_backend": "gloo"}
                launch(flags_for(qwen, folder, QUESTIONS, "server", **own), NPROC_PER_NODE="2")
                played = {
                    (each.game, len(each.turns), each.reward == paid(each))
                    for each in read_episodes(folder / "rollouts")
                }
                assert played == {("swift:echo", 2, True)}
            events = stop_in_mid_batch(server, folder, number)
            assert (scheduler, events["open"], events["close"]) == (scheduler, 6, 6)
    assert totals[0] == totals[1] and totals[0][1] == 400 * totals[0][0] > 0


@pytest.mark.matrix
def test_a_colocated_vllm_plays_by_the_flags(qwen, tmp_path):
    own = {"model_type": None, "template": None, "vllm_max_model_len": CONTEXT, "enable_thinking": False}
    launch(flags_for(qwen, tmp_path, QUESTIONS, "colocate", **GYM | SMALL | own))
    assert {(len(each.turns), each.reward == paid(each)) for each in read_episodes(tmp_path / "rollouts")} == {
        (2, True)
    }


@pytest.mark.matrix
def test_the_openenv_scheduler_plays_its_rows_on_their_server(player, openenv, tmp_path):  # noqa: F811
    game = openenv.game("repeat")
    config = {"name": "openenv", "base_url": game.removeprefix("openenv:"), "reset_kwargs": {"seed": 7}}
    flags = {"multi_turn_scheduler": "openenv_scheduler", "use_gym_env": True, "max_turns": 1, "max_length": 2000}
    (trainer := build(flags_for(player, tmp_path, [{"env_config": config}], **SMALL | flags))).train()
    assert {(each.game, each.seed) for group in trainer._batch.groups for each in group} == {(game, 7)}
    assert [reset["seed"] for reset in openenv.counts(game)["resets"][-4:]] == [7] * 4  # after the start's own tries
