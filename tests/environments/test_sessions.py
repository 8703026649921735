"""Sessions on OpenEnv's own server: sharing them, outages, closing and keys. A fake is the server that misbehaves."""

import asyncio
import hashlib
import json
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback
from typer.testing import CliRunner

import mindgames
from mindgames.cli import build_app
from mindgames.core import Deal, GameError, InputError, Outage, Reply, Usage
from mindgames.core.loop import play
from mindgames.evaluation.journal import Journal
from mindgames.evaluation.run import Unfinished, evaluate
from mindgames.policies.batch import BatchPolicy
from tests.environments.openenv_process import KEY, OpenEnvServer
from tests.environments.players import RIGHT, Script, played

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_waits")]
THREE_STEPS = {"config": {"goal": 3}}


class Paid(Script):
    """Each reply costs 1. `before` is called with the number of its turn."""

    def __init__(self, before=lambda turn: None):
        self.before, self.bought = before, 0

    async def reply(self, request):
        self.before(request.turn)
        self.bought += 1
        return Reply(RIGHT, usage=Usage(cost=1.0))


def evaluated(game, policy, out, episodes=1, workers=1, **options):
    deals = [Deal(game, seed, THREE_STEPS | options) for seed in range(episodes)]
    return asyncio.run(evaluate(deals, [policy], out, workers=workers))


def scores(out):
    return [json.loads(line)["score"] for line in (out / "episodes.jsonl").read_text().splitlines()]


def command(*arguments):
    """Whatever is left unclosed is reported on its output."""
    words = [sys.executable, "-W", "always::ResourceWarning", "-m", "mindgames", *map(str, arguments)]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def evaluation(game, out, *more):
    return command("eval", game, "--policy", "bot:random", "--no-baselines", "--out", out, *more)


def finish(process):
    said = process.communicate(timeout=300)[0]
    assert not any(noise in said for noise in ("nclosed", "never", "Traceback", "destroyed")), said
    return said


def until(condition):
    while not condition():
        time.sleep(0.02)


def test_32_workers_share_one_session_and_one_schema(openenv, tmp_path):
    evaluated(game := openenv.game(capacity=1), Paid(), tmp_path, episodes=40, workers=32, replays=0)
    counts = openenv.counts(game)
    assert scores(tmp_path) == [0.8] * 40
    assert (counts["most_open"], counts["open"], len(counts["resets"]), counts["schemas"]) == (1, 0, 40, 1)


@pytest.mark.parametrize(("capacity", "calls"), [(8, [8] * 3), (4, [4] * 6)])
def test_a_sampler_is_called_once_a_turn_for_all_who_have_a_session(openenv, tmp_path, monkeypatch, capacity, calls):
    monkeypatch.setattr("mindgames.policies.batch._START_SECONDS", 1.5)
    sizes = []
    sampler = BatchPolicy("sampler", lambda requests: sizes.append(len(requests)) or [Reply(RIGHT)] * len(requests))
    evaluated(openenv.game(capacity=capacity), sampler, tmp_path, episodes=8, workers=8)
    assert sizes == calls


@pytest.mark.matrix
def test_two_processes_share_a_small_server(openenv, tmp_path):
    game, more = (
        openenv.game("repeat", capacity=2, delay=0.03),
        ["--episodes", 20, "--workers", 8, "--set", "replays=0"],
    )
    for process in [evaluation(game, tmp_path / name, *more) for name in "ab"]:
        said = finish(process)
        assert process.returncode == 0, said
    assert sorted(scores(tmp_path / "a")) == sorted(scores(tmp_path / "b"))
    assert (len(scores(tmp_path / "a")), openenv.counts(game)["open"]) == (20, 0)


def test_the_wait_for_a_session_that_others_hold_is_bounded(openenv, monkeypatch):
    monkeypatch.setattr("mindgames.environments.session._LONGEST_WAIT", 0.3)
    game = openenv.game(capacity=1)

    async def beside_a_stranger():
        stranger = mindgames.make(game.replace("http:", "HTTP:"))
        await stranger.start()
        try:
            await play(mindgames.make(game), Paid())
        finally:
            await stranger.close()

    with pytest.raises(Outage, match="all of its 1 sessions open, and none came free"):
        asyncio.run(beside_a_stranger())


def test_after_a_restart_the_episode_is_played_from_its_start_and_no_reply_is_bought_twice(tmp_path):
    with OpenEnvServer() as server:

        def restart(turn):
            if turn == 1:
                server.kill()
                server.__enter__()

        summary = evaluated(game := server.game(), policy := Paid(restart), tmp_path)
        assert server.counts(game)["steps"] == 3
    assert (scores(tmp_path), policy.bought, summary.spent) == ([0.8], 3, 3.0)


def test_a_server_that_stays_down_stops_the_run_and_the_same_call_resumes_it(tmp_path):
    with OpenEnvServer() as server:
        game, policy = server.game(), Paid(lambda turn: policy.bought == 4 and server.kill())
        with pytest.raises(Unfinished, match="Cannot connect to host.*tried 4 times"):
            evaluated(game, policy, tmp_path, episodes=30)
    assert (scores(tmp_path), len((tmp_path / "failures.jsonl").read_text().splitlines())) == ([0.8], 20)
    with server:
        summary = evaluated(game, policy, tmp_path, episodes=30, workers=8, timeout=30)
    assert (scores(tmp_path), policy.bought, summary.spent) == ([0.8] * 30, 90, 90.0)


def test_a_sampler_may_hold_the_event_loop_for_longer_than_pings_and_the_timeout_allow(tmp_path):
    with OpenEnvServer(ping=0.5) as server:
        game, policy = server.game(delay=0.1), Paid(lambda turn: policy.bought == 5 and time.sleep(2.5))
        evaluated(game, policy, tmp_path, episodes=4, workers=4, replays=0, timeout=2)
    assert scores(tmp_path) == [0.8] * 4


@pytest.mark.parametrize("fault", ["raise", "reset", pytest.param("hang", marks=pytest.mark.matrix)])
def test_a_passing_fault_leaves_no_trace_in_the_episode(openenv, fault):
    game = openenv.game(fault=fault, at=2, times=1)
    episode = played(game, [RIGHT] * 3, timeout=2, **THREE_STEPS)
    counts = openenv.counts(game)
    assert ([turn.rewards for turn in episode.turns], episode.score) == ([[-0.1], [-0.1], [1.0]], 0.8)
    assert (counts["faults"], len(counts["resets"]), counts["open"]) == (1, 2, 0)


def test_a_timeout_names_its_option_and_frees_its_session(openenv):
    with pytest.raises(Outage, match="no answer in 0.5 s; the option timeout"):
        played(game := openenv.game(delay=1), [RIGHT], timeout=0.5, replays=0)
    assert openenv.counts(game)["open"] == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_every_session_before_the_command_ends(openenv, tmp_path, number):
    game = openenv.game(capacity=6, delay=0.5)
    process = evaluation(game, tmp_path, "--workers", 12, "--set", 'config={"goal": 999}')
    until(lambda: openenv.counts(game)["steps"] >= 6 or process.poll() is not None)
    process.send_signal(number)
    finish(process)
    assert (openenv.counts(game)["open"], process.returncode) == (0, 130 if number == signal.SIGINT else -number)
    assert not (tmp_path / "failures.jsonl").exists()


@pytest.mark.parametrize(
    ("fault", "key"), [("echo", KEY), ("raise", KEY), ("echo", "wrong/key-0123"), ("echo", "tiny")]
)
def test_a_key_reaches_the_server_and_no_record_though_it_is_repeated(openenv, tmp_path, monkeypatch, fault, key):
    monkeypatch.setenv("DOOR", key)
    game, said = openenv.game(locked=1, fault=fault), ""
    try:
        evaluated(game, Paid(), tmp_path, api_key_env="DOOR")
    except Unfinished as error:
        said = str(error)
    said += "".join(file.read_text() for file in tmp_path.rglob("*") if file.is_file())
    assert (key in said, "[key]" in said, openenv.counts(game)["steps"] > 0) == (False, True, key == KEY)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({}, "HTTP 401.*name that with api_key_env$"),
        ({"api_key_env": "UNSET"}, "is not set"),
        ({"api_key_env": "BROKEN"}, "holds a line break"),
        ({"api_key_env": KEY}, "the name of a variable"),
    ],
)
def test_a_missing_key_is_explained_at_once(openenv, monkeypatch, options, why):
    monkeypatch.setenv("BROKEN", f"{KEY}\nmore")
    with pytest.raises((Outage, InputError), match=why) as raised:
        played(openenv.game(locked=1), [], **options)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("way", ["eval", "train", "check", "recipe", "row"])
@pytest.mark.parametrize("form", ["http://me:{}@127.0.0.1:{}", "http://127.0.0.1:{1}/walk?key={0}"])
def test_an_address_with_a_key_is_refused_and_not_repeated(openenv, tmp_path, monkeypatch, way, form):
    monkeypatch.chdir(tmp_path)
    game = "openenv:" + form.format(KEY, openenv.port)
    (tmp_path / "recipe.yaml").write_text(f"game: {game}\nmodel: some/model\n")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"env_config": {"name": game}}))
    arguments = {
        "eval": ["eval", game, "--policy", "bot:random", "--out", "out"],
        "train": ["train", game, "--dry-run"],
        "check": ["check", game],
        "recipe": ["train", "recipe.yaml", "--dry-run"],
        "row": ["eval", "--dataset", "rows.jsonl", "--policy", "bot:random", "--out", "out"],
    }
    result = CliRunner().invoke(build_app(), arguments[way])
    said = result.output + str(result.exception)
    assert (KEY in said, "no user, password or query" in said) == (False, True), said


@asynccontextmanager
async def fake(step="", redirected=None):
    """It answers each step with this text. Gives its game, and the routes that it was asked for."""
    asked = []

    async def answer(request):
        asked.append(request.path)
        if request.path == redirected:
            raise web.HTTPTemporaryRedirect("/elsewhere")
        if request.path == "/schema":
            return web.json_response({"action": {"properties": {"say": {"type": "string"}}}})
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            if (kind := message.json()["type"]) == "close":
                break
            await socket.send_str(step if kind == "step" else '{"data": {"observation": {"text": "Hello"}}}')
        return socket

    (app := web.Application()).router.add_get("/{route}", answer)
    async with Loopback(app, host="127.0.0.1") as server:
        yield f"openenv:http://127.0.0.1:{server.port}", asked


def played_on_a_fake(raises, why, **behaviour):
    async def run():
        async with fake(**behaviour) as (game, asked):
            with pytest.raises(raises, match=why) as raised:
                await play(mindgames.make(game, replays=0, api_key_env="DOOR"), Script(["hi"]))
            return str(raised.value), asked

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOOR", KEY)
        return asyncio.run(run())


@pytest.mark.parametrize("route", ["/schema", "/ws"])
def test_no_redirect_is_followed(route):
    assert played_on_a_fake(Outage, f"{route} redirects", redirected=route)[1][-1] == route


@pytest.mark.parametrize(
    ("step", "raises", "why"),
    [
        ('{"data": {"observation": {}, "reward": NaN}}', GameError, "no finite number"),
        ('{"data": {"observation": {}, "reward": "high"}}', GameError, "no finite number"),
        ('{"data": {"reward": 1, "done": true}}', Outage, "no observation"),
        ('{"data": {"observation"', Outage, "no JSON object"),
        ("[" * 100_000, Outage, "no JSON object"),
        ('{"type": "error", "data": 3}', Outage, "a step failed"),
        (json.dumps({"x": "x" * 55 + KEY}), Outage, "no observation"),
    ],
    ids=["nan", "words", "no observation", "cut", "deep", "odd error", "key at the cut"],
)
def test_a_malformed_answer_is_no_reward(step, raises, why):
    assert KEY[:6] not in played_on_a_fake(raises, why, step=step)[0]


def test_a_journal_knows_a_conversations_prompts_as_earlier_releases_did(openenv, tmp_path):
    journal, prompts = Journal(tmp_path / "journal.jsonl"), []

    class Recorded(Script):
        async def reply(self, request):
            prompts.append(json.dumps(request.messages))
            return journal.record(request, await super().reply(request))

    game = mindgames.make(openenv.game(fault="raise", at=3, times=1), **THREE_STEPS)
    asyncio.run(play(game, Recorded([RIGHT] * 3)))
    stored = [json.loads(line)["prompt"] for line in (tmp_path / "journal.jsonl").read_text().splitlines()]
    assert (len(stored), stored) == (6, [hashlib.sha256(prompt.encode()).hexdigest()[:16] for prompt in prompts])
