import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml

pytest.importorskip("fastapi")
pytest.importorskip("httpx")

from fastapi.testclient import TestClient

from mindgames.core import Deal, InputError, make
from mindgames.datasets.mixes import standard_deals
from mindgames.datasets.nemo_gym import GYMNASIUM_AGENT, TOOLS_AGENT, nemo_row
from mindgames.policies.bot import BotPolicy
from mindgames.server import sessions
from mindgames.server.app import COOKIE, build_app, listen
from mindgames.server.config import write_config
from mindgames.server.settings import ServerSettings

LOSS = {"seed": 0, "dim_board": [4, 4], "box_type": 3}  # pressing Down loses in 4 actions
WIN = {"seed": 0, "dim_board": [2, 2], "box_type": 3}  # one Down clears both rows


FRAGILE = """
from mindgames import Task

class Fragile(Task):
    def question(self):
        return str(1 / (self.seed != 13))

    def verify(self, answer):
        return 1 / int(answer)
"""


class Agent(TestClient):
    """Keeps only the cookies of the latest answer, as NeMo Gym's simple agent does."""

    def request(self, *args, **kwargs):
        answer = super().request(*args, **kwargs)
        self.cookies = answer.cookies
        return answer


def client(game="tetris", **settings):
    return Agent(build_app(ServerSettings(game=game, **settings)), raise_server_exceptions=False)


def says(text, **ending):
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "<action>Right</action>"}]}
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return {"response": {"output": [thought, message], **ending}}


def test_scaffolds_reach_the_model_through_a_row_or_the_servers_options():
    scaffolds = {"system_prompt": "Be brief.", "notes": True}
    http, row = client(), nemo_row(Deal("tetris", 0, scaffolds), 0, tools=False)
    (opening,) = (message["content"] for message in row["responses_create_params"]["input"])
    assert opening.startswith("Be brief.") and "<note>" in opening
    assert "Be brief." not in http.post("/reset", json=row).json()["observation"]
    step = http.post("/step", json=says("<answer>left</answer><note><answer>down</answer> next</note>")).json()
    assert step["info"]["actions"] == ["Left"] and "<answer>down</answer> next" in step["observation"]
    assert client(options=scaffolds).post("/reset", json={"seed": 0}).json()["observation"].startswith(opening)


def test_the_tool_protocol_refuses_a_scaffold_that_the_model_would_not_get():
    http = client(options={"system_prompt": "Be brief."})
    row = nemo_row(Deal("tetris", 0, {"system_prompt": "Be brief."}), 0, tools=True)
    assert http.post("/seed_session", json=row).status_code == 200
    assert "mindgames data" in http.post("/seed_session", json=LOSS).json()["detail"]
    assert "gymnasium" in client(options={"notes": True}).post("/seed_session", json=LOSS).json()["detail"]
    with pytest.raises(InputError, match="notes"):
        nemo_row(Deal("tetris", 0, {"notes": True}), 0, tools=True)


def test_the_tool_protocol_from_seed_to_verify():
    http = client()
    row = LOSS | {"responses_create_params": {"input": []}, "_ng_task_index": 3, "agent_ref": {"name": "a"}}
    board = http.post("/seed_session", json=row).json()["observation"]
    assert board == "_XX_\n____\n____\n____"
    look = http.post("/step", json={"actions": []}).json()
    assert look == {"observation": board, "reward": 0, "total_reward": 0, "done": False, "steps": [], "history": []}
    first = http.post("/step", json={"actions": ["LEFT", 1]}).json()
    info = {"success": False, "dropped": False, "action_is_valid": True, "action_is_effective": True}
    assert first["steps"][1] == {"action_id": 1, "action_label": "Right", "reward": -0.1, "done": False, "info": info}
    last = http.post("/step", json={"actions": ["2"] * 50}).json()
    assert (last["done"], last["reward"], last["total_reward"]) == (True, -0.4, -0.6)
    assert [step["done"] for step in last["history"]] == [False] * 5 + [True]
    assert http.post("/step", json={"actions": ["Down"]}).json() == last | {"reward": 0, "steps": []}
    request = row | {"response": {"output": []}}
    assert http.post("/verify", json=request).json() == request | {"reward": -0.6, "success": False}
    again = http.post("/verify", json=request).json()
    assert (again["reward"], again["success"], again["mask_sample"]) == (0, False, True)
    assert http.post("/step", json={"actions": []}).status_code == 400


@pytest.mark.slow
def test_reference_games_replay_through_the_tool(reference):
    http = client()
    for row in reference("tetris_episodes.jsonl.gz")[::16]:
        deal = {key: row[key] for key in LOSS}
        assert http.post("/seed_session", json=deal).json() == {"observation": row["initial_board"]}
        result = http.post("/step", json={"actions": [step["action"] for step in row["steps"]]}).json()
        assert result["observation"] == row["steps"][-1]["board"]
        seen = [(step["reward"], step["done"], step["info"]["action_is_effective"]) for step in result["steps"]]
        assert seen == [(step["reward"], step["done"], step["effective"]) for step in row["steps"]]
        assert http.post("/verify", json=deal).json()["reward"] == pytest.approx(row["total_reward"])


@pytest.mark.parametrize(
    ("reward", "paid"), [("score", [19.9, -0.4, 0]), ("success", [19.9, 0, 0]), ("strict", [19.9, -0.4, -12.8])]
)
def test_what_a_win_a_loss_and_doing_nothing_are_paid(reward, paid):
    http, rewards = client(reward=reward), []
    for row, downs in ((WIN, 9), (LOSS, 9), (LOSS, 0)):
        http.post("/seed_session", json=row)
        http.post("/step", json={"actions": ["Down"] * downs})
        rewards.append(http.post("/verify", json=row).json()["reward"])
    assert rewards == paid


@pytest.mark.parametrize("actions", [["Down", "Rotate"], ["Down", 3], ["Down", True], ["Down", ["Down"]], "Down", None])
def test_a_bad_action_is_answered_before_any_is_made(actions):
    http = client()
    http.post("/seed_session", json=LOSS)
    assert http.post("/step", json={"actions": actions}).status_code == 400
    assert http.post("/step", json={"actions": []}).json()["history"] == []


@pytest.mark.parametrize("actions", [None, [], ["Left"], ["Down"] * 3])
def test_by_default_verify_pays_less_for_stopping_than_for_losing(actions):
    http = client()
    http.post("/seed_session", json=LOSS)
    if actions is not None:
        http.post("/step", json={"actions": actions})
    assert http.post("/verify", json=LOSS).json()["reward"] == -12.8


def summed(http, replies, row=LOSS):
    """The reward of an agent that stops after these replies, and tells nobody."""
    http.post("/reset", json=row)
    return round(sum(http.post("/step", json=says(text)).json()["reward"] for text in replies), 6)


def test_by_default_gymnasium_pays_less_for_stopping_than_for_losing():
    http = client()
    assert (summed(http, ["down"] * 4), summed(http, ["Hmm.", *["down"] * 4])) == (-0.4, -0.5)
    assert summed(http, ["left", "down"], WIN) == 19.8
    for replies in (["Hmm."], ["left"], ["down"] * 3, ["left"] * 50):
        assert summed(http, replies) <= summed(http, ["left " * 128]) == -12.8


def test_stopping_does_not_pay_in_a_game_whose_loss_comes_at_the_end():
    pytest.importorskip("pyspiel")
    http, row = client("openspiel:catch"), {"seed": 0}
    lost = min(summed(http, [move] * 9, row) for move in ("left", "right"))
    assert summed(http, ["left"], row) <= lost == -1
    assert http.post("/verify", json=row).json()["reward"] == lost


def test_the_gymnasium_protocol_scores_a_reply_with_no_action():
    http = client(reward="score")
    start = http.post("/reset", json=LOSS).json()
    assert "_XX_\n____" in start["observation"] and "never rotate" in start["observation"]
    invalid = http.post("/step", json=LOSS | says("Hmm.")).json()
    assert (invalid["reward"], invalid["terminated"], invalid["info"]["actions"]) == (-0.1, False, [])
    assert "invalid" in invalid["observation"]
    assert http.post("/step", json={"response": {"output": 1}}).status_code == 400
    end = http.post("/step", json=LOSS | says("<action>Down</action>" * 9)).json()
    assert (end["reward"], end["terminated"], end["truncated"]) == (-0.4, True, False)
    info = {"total_reward": -0.5, "score": -0.4, "success": False, "actions": ["Down"] * 4, "num_actions_applied": 4}
    assert end["info"] == info
    assert http.get("/health").json()["sessions"] == 0
    assert http.post("/close", json={}).status_code == 200


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/step", '{"actions": ["Rotate"]}', 400),
        ("/step", " " * 2**21, 413),
        ("/seed_session", "{}", 503),
        ("/a_tool_that_the_model_made_up", "{}", 404),
        ("/health", "{}", 405),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_cookie_outlives_an_error(route, body, status):
    http = client(max_body_mb=1, max_sessions=1)
    http.post("/seed_session", json=WIN)
    assert http.post(route, content=body).status_code == status
    assert http.post("/step", json={"actions": ["Down"]}).json()["done"]
    assert http.post("/verify", json=WIN).json()["reward"] == 19.9


@pytest.mark.parametrize(
    "ending",
    [
        {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        {"status": "failed", "incomplete_details": {"reason": "max_output_tokens"}},
        {"incomplete_details": {"reason": "abort"}},
        {"status": "incomplete"},
        {"status": "cancelled"},
        {"error": {"code": "server_error"}},
        {"output": [{"type": "message", "status": "incomplete", "content": "<answer>down</answer>"}]},
    ],
)
def test_a_reply_that_ended_abnormally_is_asked_for_again_and_never_played(ending):
    http, broken = client(), says("<answer>down</answer>", **ending)
    start = http.post("/reset", json=WIN).json()["observation"]
    for _ in range(2):
        again = http.post("/step", json=broken).json()
        assert (again["reward"], again["info"]["actions"], again["terminated"]) == (0, [], False)
        assert start.endswith(again["observation"]) and "not played" in again["info"]["error"]
    assert http.post("/step", json=broken).status_code == 502
    assert http.post("/step", json=says("<answer>down</answer>", error={})).json()["reward"] == 19.9


@pytest.mark.parametrize(("text", "actions"), [("<answer>down</answer> since", ["Down"]), ("<answer>down", [])])
def test_a_reply_that_ran_out_of_tokens_counts_if_its_answer_was_closed(text, actions):
    http, cut = client(), {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    http.post("/reset", json=WIN)
    assert http.post("/step", json=says(text, **cut)).json()["info"]["actions"] == actions


@pytest.mark.parametrize("item", [{"type": "reasoning"}, {"type": "message", "phase": "commentary"}])
def test_reasoning_alone_is_an_invalid_reply(item):
    http, content = client(reward="score"), [{"type": "output_text", "text": "<answer>down</answer>"}]
    http.post("/reset", json=WIN)
    result = http.post("/step", json=says("", output=[item | {"content": content}])).json()
    assert (result["reward"], result["info"]["actions"]) == (-0.1, [])


def test_a_game_that_fails_costs_only_its_own_rollout(tmp_path, caplog):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    http = client(f"{tmp_path}/fragile.py:Fragile")
    http.post("/reset", json={"seed": 7})
    failed = http.post("/step", json=says("0"))
    assert (failed.status_code, failed.json()["seed"], COOKIE in failed.cookies) == (500, 7, True)
    assert "ZeroDivisionError" in failed.json()["detail"] and "1 / int(answer)" in caplog.text
    assert http.post("/verify", json={"seed": 7}).json()["mask_sample"]
    undealt = http.post("/reset", json={"seed": 13})
    assert undealt.status_code == 500 and "ZeroDivisionError" in undealt.json()["detail"] and COOKIE in undealt.cookies
    http.post("/reset", json={"seed": 8})
    assert http.post("/step", json=says("1")).json()["reward"] == 1


def test_a_game_that_can_judge_no_reply_pays_nothing(tmp_path):
    source = FRAGILE.replace("return 1 / int(answer)", "raise CannotJudge('no checker')")
    (tmp_path / "unsure.py").write_text(f"from mindgames.core.errors import CannotJudge{source}")
    http = client(f"{tmp_path}/unsure.py:Fragile")
    http.post("/reset", json={"seed": 7})
    first, _, last = (http.post("/step", json=says("1")) for _ in range(3))
    assert (first.json()["info"]["error"], last.status_code) == ("no checker", 502)


def test_gymnasium_can_pay_on_success_alone():
    http = client(reward="success")
    http.post("/reset", json=WIN)
    assert [http.post("/step", json=says(text)).json()["reward"] for text in ("left", "down")] == [0, 19.8]


def test_another_game_plays_through_gymnasium_and_hears_its_rules_once():
    deal = Deal("arithmetic", 5, {"difficulty": 3})
    http, game = client("arithmetic"), deal.make()
    start = http.post("/reset", json=nemo_row(deal, 0, tools=False)).json()
    assert start["observation"] == game.prompt()[-1]["content"]
    end = http.post("/step", json=says(f"<answer>{game.state()['answer']}</answer>")).json()
    assert end["terminated"] and end["info"]["success"] and end["reward"] > 0
    assert "only tetris" in http.post("/seed_session", json={}).json()["detail"]


def test_the_servers_options_win_over_a_rows():
    board = client(options={"dim_board": "3x2"}).post("/seed_session", json=LOSS).json()["observation"]
    assert [len(row) for row in board.split("\n")] == [3, 3]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"dim_board": [100000, 100000]}', 400, "40"),
        ('{"seed": "soon"}', 400, "seed must be"),
        ('{"env_config": {"name": "elsewhere.py:Game"}}', 400, "this server plays tetris"),
        ("[]", 400, "JSON object"),
        ("{", 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        ("[" * 100_000, 400, "nested"),
        (" " * 2**21, 413, "--max-body-mb"),
        (iter([b" " * 2**20] * 2), 413, "--max-body-mb"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_bad_requests_open_no_session(body, status, cause):
    http = client(max_body_mb=1)
    answer = http.post("/seed_session", content=body)
    assert answer.status_code == status and cause in answer.json()["detail"]
    assert http.get("/health").json()["sessions"] == 0


@pytest.mark.parametrize(
    "row",
    [LOSS | {"seed": 1}, nemo_row(Deal("tetris", 0), 0, tools=True), {"responses_create_params": {"input": []}}],
    ids=["another seed", "the same seed on a larger board", "no seed"],
)
def test_a_win_on_another_deal_is_not_paid(row):
    http = client()
    http.post("/seed_session", json=WIN)
    assert http.post("/step", json={"actions": ["Down"]}).json()["total_reward"] == 19.9
    verdict = http.post("/verify", json=row).json()
    assert (verdict["reward"], verdict["success"], verdict["mask_sample"]) == (0, False, True)


def test_verify_echoes_whatever_a_model_wrote():
    answer = client().post("/verify", content=r'{"response": {"text": "\ud800", "logprob": -Infinity}}')
    assert answer.json()["response"] == {"text": "\ud800", "logprob": float("-inf")}


def test_sessions_are_capped_and_only_idle_ones_expire(monkeypatch):
    now = sessions.time.monotonic()
    monkeypatch.setattr(sessions, "time", clock := SimpleNamespace(monotonic=lambda: now))
    http = client(max_sessions=2, session_seconds=100)
    busy, idle = (http.post("/seed_session", json=LOSS).cookies[COOKIE] for _ in range(2))
    assert http.post("/seed_session", json=LOSS).status_code == 503

    def look(key):
        return http.post("/step", json={"actions": []}, headers={"cookie": f"{COOKIE}={key}"}).status_code

    clock.monotonic = lambda: now + 90
    assert look(busy) == 200
    clock.monotonic = lambda: now + 180
    assert (look(busy), look(idle), http.post("/seed_session", json=LOSS).status_code) == (200, 400, 200)


def test_aggregate_metrics_leave_out_masked_rollouts():
    rollouts = [
        {"_ng_task_index": 0, "reward": 9.0, "success": True},
        {"_ng_task_index": 0, "reward": -1.0, "success": False},
        {"_ng_task_index": 1, "reward": 7.0, "info": {"success": True}},
        {"_ng_task_index": 1, "reward": 0.0, "mask_sample": True},
    ]
    http = client()
    metrics = http.post("/aggregate_metrics", json={"verify_responses": rollouts}).json()
    assert metrics["key_metrics"] == {"mean/reward": 5.0, "mean/success": 2 / 3}
    assert [group["mean/reward"] for group in metrics["group_level_metrics"]] == [4.0, 7.0]
    empty = http.post("/aggregate_metrics", json={"verify_responses": []}).json()
    assert empty == {"group_level_metrics": [], "agent_metrics": {}, "key_metrics": {}}


def test_what_cannot_be_served_fails_at_the_start():
    with pytest.raises(InputError, match="one seat"):
        client("hanabi")
    with listen(ServerSettings(game="tetris", port=0)) as taken:
        host, port = taken.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(InputError, match="another --host or --port"):
            listen(ServerSettings(game="tetris", port=port))


def test_a_written_command_finds_its_game_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("question,answer\n1 + 1?,2\n")
    assert '"serve", "openspiel:catch"]' in write_config(ServerSettings(game="openspiel:catch"), tmp_path).read_text()
    written = write_config(ServerSettings(game="qa", options={"file": "rows.csv"}), tmp_path).read_text()
    assert str(tmp_path / "rows.csv") in written


@contextmanager
def launched(root):
    """Start the written launcher as `gym env start` does, and give the server's address."""
    path = write_config(ServerSettings(game="tetris", options={"max_steps": 200}, max_sessions=1000), root)
    config = yaml.safe_load(path.read_text())
    assert {TOOLS_AGENT, GYMNASIUM_AGENT} <= config.keys()
    config["mindgames"]["resources_servers"]["mindgames"] |= {"host": "127.0.0.1", "port": 0}
    env = os.environ | {"NEMO_GYM_CONFIG_DICT": json.dumps(config), "NEMO_GYM_CONFIG_PATH": "mindgames"}
    with subprocess.Popen([sys.executable, path.with_name("app.py")], env=env, stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().split()[-1]
        finally:
            server.terminate()


@pytest.mark.slow
def test_a_thousand_sessions_at_once_never_mix(tmp_path):
    aiohttp = pytest.importorskip("aiohttp")
    deals = standard_deals("tetris", 1000)

    async def one(http, deal, all_open):
        async def post(route, body, cookies=None):
            async with http.post(route, json=body, cookies=cookies) as answer:
                return await answer.json(), answer.cookies

        game = make("tetris", deal.seed, **deal.options)
        _, cookies = await post("/seed_session", {"seed": deal.seed, **deal.options})
        if await all_open.wait() == 0:
            assert (await post("/seed_session", {}))[0]["detail"].startswith("1,000 sessions")
        while not game.done:
            game.step(move := BotPolicy("expert").move(game))
            result, cookies = await post("/step", {"actions": move.split()}, cookies)
            assert result["observation"] == game.state()["board"]
        assert (await post("/verify", {}, cookies))[0] == {"reward": game.score, "success": game.success}

    async def everyone(address):
        all_open = asyncio.Barrier(len(deals))
        async with aiohttp.ClientSession(address, cookie_jar=aiohttp.DummyCookieJar()) as http:
            await asyncio.gather(*(one(http, deal, all_open) for deal in deals))
            return (await (await http.get("/health")).json())["sessions"]

    with launched(tmp_path) as address:
        assert asyncio.run(everyone(address)) == 0


@pytest.mark.parametrize("picks_its_deal", [False, True])
def test_a_model_that_picks_the_deal_of_a_row_with_no_seed_is_not_paid(picks_its_deal):
    http, row = client(), {"responses_create_params": {"input": []}}
    http.post("/seed_session", json=row)
    if picks_its_deal:
        http.post("/seed_session", json={"seed": 7})
    assert bool(http.post("/verify", json=row).json().get("mask_sample")) == picks_its_deal


def test_a_model_that_starts_its_deal_again_is_not_paid():
    http, row = client(), nemo_row(Deal("tetris", 0), 0, tools=True)
    for starts in (1, 2, 1):  # the client keeps the cookie of a session that has ended
        for _ in range(starts):
            http.post("/seed_session", json=row)
        assert bool(http.post("/verify", json=row).json().get("mask_sample")) == (starts == 2)
