"""Serving games that wait, hold resources, or keep a conversation."""

import time

import pytest

pytest.importorskip("fastapi")
pytest.importorskip("httpx")

from mindgames.core import Deal, InputError, game_class
from mindgames.datasets.nemo_gym import nemo_row
from mindgames.server import sessions
from tests.server.test_server import client, says

GAMES = """
import asyncio
import mindgames
from mindgames.core.reach import Adjustable

class Relay(mindgames.Conversation):
    log = []
    said = 0

    async def start(self):
        self.log.append(("start", self.seed))
        self.word = "go" if self.seed != 13 else 1 / 0

    async def close(self):
        await asyncio.sleep(0)
        self.log.append(("close", self.seed))
        assert self.seed != 15, "it will not close"

    def opening(self):
        assert self.seed != 14
        return [{"role": "system", "content": "Repeat."}, {"role": "user", "content": self.word}]

    async def respond(self, reply):
        await asyncio.sleep(0)
        if reply == "what":
            raise mindgames.IllegalMove("no questions")
        assert reply != "crash"
        self.said += 1
        heard = [{"role": "user", "content": text} for text in (f"Heard {reply[:9]}.", "Again.")]
        return mindgames.Response(heard, float(reply == self.word), self.said == 3)

class Helped(Relay):
    @mindgames.tool
    def hint(self):
        return self.word

class Locked(Relay):
    class options_class(mindgames.ConversationOptions):
        api_key_env: Adjustable[str | None] = None  # as an environment's is, so no record holds it

    async def start(self):
        assert self.options.api_key_env
        await super().start()
"""


@pytest.fixture
def relay(tmp_path):
    (tmp_path / "relay.py").write_text(GAMES)
    return f"{tmp_path}/relay.py:Relay"


def still_open(name):
    log = game_class(name).log
    return sorted(
        seed for seed in {seed for _, seed in log} if log.count(("start", seed)) != log.count(("close", seed))
    )


def wait_until_closed(name):
    deadline = time.monotonic() + 30
    while still_open(name):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_conversation_is_served_with_each_answer_as_the_observation(relay):
    with client(relay) as http:
        assert http.post("/reset", json=nemo_row(Deal(relay, 0), 0, tools=False)).json()["observation"] == "go"
        replies = [says("go"), says("go", status="failed"), says("what"), says("stop"), says("go")]
        steps = [http.post("/step", json=reply).json() for reply in replies]
        assert [step["observation"] for step in steps] == [
            *["Heard go.\n\nAgain."] * 2,
            "Your last reply was invalid: no questions. Try again.",
            "Heard stop.\n\nAgain.",
            None,
        ]
        assert (sum(step["reward"] for step in steps), steps[-1]["terminated"]) == (pytest.approx(1.9), True)
        assert game_class(relay).log.count(("start", 0)) == 3  # for the row, for the session, and for giving up
        wait_until_closed(relay)


@pytest.mark.parametrize(
    ("seed", "route", "body"),
    [(0, "/close", {}), (0, "/verify", {}), (0, "/step", says("crash")), (13, "/health", {}), (14, "/health", {})],
    ids=["closed", "verified", "a step fails", "start fails", "the first prompt fails"],
)
def test_a_game_is_closed_however_its_session_ends(relay, seed, route, body):
    with client(relay) as http:
        assert http.post("/reset", json={"seed": seed}).status_code == (500 if seed else 200)
        assert ("start", seed) in game_class(relay).log
        http.post(route, json=body)
        wait_until_closed(relay)
        assert http.get("/health").json()["sessions"] == 0


def test_the_game_that_prices_giving_up_has_all_of_the_sessions_options(relay):
    with client(relay.replace(":Relay", ":Locked"), options={"api_key_env": "KEY"}) as http:
        assert http.post("/reset", json={"seed": 0}).status_code == 200
        assert http.post("/step", json=says("go")).status_code == 200


def test_an_idle_game_is_closed_with_no_further_request(relay, monkeypatch):
    monkeypatch.setattr(sessions, "_SWEEP_SECONDS", 0.01)
    with client(relay, session_seconds=0.05) as http:
        assert http.post("/reset", json={"seed": 0}).status_code == 200
        wait_until_closed(relay)


def test_every_game_is_closed_at_shutdown_even_if_one_fails_to(relay, caplog):
    with client(relay) as http:
        for seed in (15, 1, 2):
            http.post("/reset", json={"seed": seed})
        assert still_open(relay) == [1, 2, 15]
    assert still_open(relay) == [] and "it will not close" in caplog.text


def test_a_conversation_cannot_grow_without_limit(relay):
    with client(relay, max_body_mb=0.01) as http:
        http.post("/reset", json={"seed": 0})
        assert [http.post("/step", json=says("a" * 6000)).status_code for _ in range(2)] == [200, 413]


def test_the_option_conversation_changes_nothing_since_the_agent_keeps_one():
    def observations(**options):
        http = client(options=options)
        http.post("/reset", json={"seed": 0})
        return [http.post("/step", json=says(text)).json()["observation"] for text in ("left", "?", "down")]

    assert observations(conversation=True) == observations()


def test_a_game_with_tools_is_refused_at_the_start(relay):
    with pytest.raises(InputError, match="has tools.*mindgames eval"):
        client(relay.replace(":Relay", ":Helped"))
