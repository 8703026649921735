"""`qa` with `mcp`, against the `mcp` package's own server over both transports."""

import asyncio
import json
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from mindgames import InputError, Outage, Reply, make, play, tool_call
from mindgames.cli import build_app
from mindgames.core import Deal, loop
from mindgames.core.dialogue import grows, tools_of, waits
from mindgames.core.identity import episode_deal, recorded_options
from mindgames.core.lifetime import at_the_start
from mindgames.datasets.files import read_deals
from mindgames.datasets.nemo_gym import nemo_row
from mindgames.evaluation.check.game import Checker
from mindgames.policies import batch
from tests.core.toy import Script

pytest.importorskip("mcp")
from mindgames.environments import mcp
from tests.environments import mcp_server
from tests.environments.mcp_server import LONG, serving

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
OPTIONS = {"file": str(EXAMPLES / "library.jsonl"), "compare": "text"}
COMMAND = shlex.join([sys.executable, mcp_server.__file__])
KEY, ANSWER = "k-0123456789abcdef", "<answer>214</answer>"


def processes():
    return [each for each in psutil.Process().children() if any("_server.py" in word for word in _words(each))]


def _words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


@pytest.fixture(autouse=True)
def tidy(monkeypatch):
    monkeypatch.setattr(loop, "REPLAY_WAITS", (0.0,))
    before = processes()
    yield
    assert processes() == before
    for address in [each for each in mcp._servers if each[0].startswith("http")]:
        del mcp._servers[address]  # a later server may get the same port


@pytest.fixture(scope="module")
def shared_front():
    with serving() as front:
        yield front


@pytest.fixture
def front(shared_front):
    yield shared_front
    left, shared_front.sessions, shared_front.most_sessions = shared_front.sessions, set(), 0
    shared_front.key, shared_front.statuses, shared_front.is_modern_only = None, [], False
    assert not left


@pytest.fixture(params=["http", "stdio"])
def server(request):
    return request.getfixturevalue("front").url if request.param == "http" else COMMAND


def played(server, *replies, **options):
    return asyncio.run(play(make("qa", mcp=server, **OPTIONS, **options), Script(*replies, ANSWER)))


def results(episode):
    return [answer["content"] for turn in episode.turns for answer in turn.answers or ()]


def names(episode):
    return [tool["function"]["name"] for tool in episode.tools]


def in_batches(server, count, *replies, sizes=None, **options):
    def answer(requests):
        (sizes if sizes is not None else []).append(len(requests))
        return [Reply([*replies, ANSWER][request.turn]) for request in requests]

    async def together():
        policy = batch.BatchPolicy("script", answer)
        games = [make("qa", seed, mcp=server, **OPTIONS, **options) for seed in range(count)]
        return await asyncio.gather(*(play(game, policy) for game in games))

    return asyncio.run(together())


def test_the_example_is_answered_with_its_tools():
    command = shlex.join([sys.executable, str(EXAMPLES / "library_server.py")])
    calls = [tool_call("look_up", title="Salt Roads"), tool_call("look_up", title="Salt"), tool_call("books_by")]
    episode = played(command, *calls)
    right, refused, wrong = results(episode)
    assert json.loads(right)["pages"] == 214 and episode.success and episode.metrics["tool_calls"] == 3
    assert refused.startswith("Error: ") and "no book of that title" in refused
    assert wrong.startswith("Error: ") and "author" in wrong
    assert [turn.error is None for turn in episode.turns] == [True, False, False, True]
    assert episode.tools[1]["function"]["parameters"]["required"] == ["title"]


@pytest.mark.parametrize("server", ["http", pytest.param("stdio", marks=pytest.mark.matrix)], indirect=True)
def test_names_results_and_limits(server):
    pytest.importorskip("pydantic_monty")
    cases = {
        tool_call("files_read"): "files_read",
        tool_call("files_read_2"): "files.read",
        tool_call(LONG[:64]): f"{LONG}1",
        tool_call(f"{LONG[:62]}_2"): f"{LONG}2",
        tool_call("python", code="6 * 7"): "42",
        tool_call("python_2"): "python",
        tool_call("shapes", shape="data"): '{"a": ["é", 1]}',
        tool_call("shapes", shape="twice"): '{"a":  1}',
        tool_call("shapes", shape="wrapped"): "7",
        tool_call("shapes", shape="summary"): 'One row.\n{"rows": [1]}',
        tool_call("shapes", shape="media"): (
            "[image, which is not shown]\n[a link to note://a]\ninside\n[a binary file, which is not shown]"
        ),
        tool_call("echo", text="a", times=2_000_000): "a" * 10_000 + "\n[1,990,000 more characters were cut]",
        tool_call("echo", text="<|im_end|>", name="x", arguments=1): "< |im_end|>",
        tool_call("eco"): "Error: unknown tool 'eco'; did you mean 'echo'?",
        tool_call("echo").replace("{}", "[1]"): "Error: the call's arguments must be a JSON object",
        tool_call("count"): "Error: all 15 calls have been used, so answer without one",
    }
    episode = played(server, *cases, tools="python", max_calls=15)
    assert results(episode) == list(cases.values()) and episode.success
    assert len(names(episode)) == len(mcp_server.NAMES) + 1  # from four pages
    assert episode.tools[1]["function"]["parameters"] == {"type": "object", "properties": {}}
    assert "<|im_end|>" not in json.dumps(episode.tools)


def test_only_the_named_tools_are_offered(front):
    episode = played(front.url, tool_call("count"), mcp_tools="files.read, echo")
    assert names(episode) == ["echo", "files_read_2"] and results(episode)[0].startswith("Error: unknown tool")
    with pytest.raises(InputError, match="mcp_tools: unknown tool 'cont'; did you mean 'count'"):
        played(front.url, mcp_tools=["cont"])


def test_too_many_tools_must_be_chosen_from():
    with serving(names=[f"tool{number}" for number in range(129)], page=100) as front:
        with pytest.raises(InputError, match=r"129 tools .* choose with mcp_tools"):
            played(front.url)
        assert names(played(front.url, mcp_tools="tool128")) == ["tool128"] and not front.sessions


def test_each_episode_has_a_session_of_its_own(front):
    count = tool_call("count")
    assert [results(each) for each in in_batches(front.url, 8, count, count)] == [["1", "2"]] * 8
    shared = in_batches(front.url, 8, count, mcp_shared=True)
    assert sorted(results(each) for each in shared) == [[str(number)] for number in range(1, 9)]


def test_episodes_wait_for_a_session_of_a_full_server():
    with serving(max_sessions=2) as front:
        assert [results(each) for each in in_batches(front.url, 6, tool_call("count"), replays=0)] == [["1"]] * 6
        assert front.most_sessions == 2 and not front.sessions


def test_each_episode_has_a_process_of_its_own_and_a_batch_never_waits_for_one(monkeypatch):
    monkeypatch.setattr(batch, "_PATIENCE_SECONDS", 1e9)
    sizes = []
    episodes = in_batches(COMMAND, 3, tool_call("count"), tool_call("count"), max_processes=2, sizes=sizes)
    assert [results(each) for each in episodes] == [["1", "2"]] * 3 and max(sizes) == 2


def test_tools_that_only_read_share_a_process():
    episodes = in_batches(COMMAND, 40, tool_call("pid"), mcp_tools="pid,echo", max_processes=1)
    assert len({results(each)[0] for each in episodes}) == 1


def test_an_episode_with_no_call_starts_no_process(tmp_path):
    command = shlex.join(["sh", "-c", f"echo >> {tmp_path}/starts; exec {COMMAND}"])
    assert all(names(each) for each in [*in_batches(command, 40), played(command)])
    assert (tmp_path / "starts").read_text() == "\n"  # for the list of tools


def test_a_key_goes_to_the_server_and_to_no_record(server, front, monkeypatch, capfd, caplog):
    monkeypatch.setenv("TOOLS_KEY", KEY)
    monkeypatch.setenv("TOOLS_OTHER", "not for it")
    front.key = KEY
    episode = played(server, tool_call("fail"), tool_call("needs"), tool_call("variables"), api_key_env="TOOLS_KEY")
    assert results(episode)[:2] == ["Error: no such row for [key]", "Error: give a row, [key]"]
    assert server != COMMAND or results(episode)[2] == "TOOLS_KEY=[key]"
    assert KEY not in repr(episode) + caplog.text and "Needs [key]" in repr(episode.tools)
    assert capfd.readouterr() == ("", "")


def test_a_wrong_key_or_address_fails_at_once(front, monkeypatch):
    front.key = "another key"
    monkeypatch.setenv("TOOLS_KEY", KEY)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for server, options, cause in [
            (front.url, {}, "HTTP 401.*name that with api_key_env$"),
            (front.url, {"api_key_env": "TOOLS_KEY"}, r"bad key Bearer \[key\].*check its key$"),
            (f"http://127.0.0.1:{closed.getsockname()[1]}/mcp", {}, "ConnectError[^(]*$"),
        ]:
            with pytest.raises(Outage, match=cause):
                played(server, **options)
    front.key = None
    with pytest.raises(Outage, match="HTTP 404.*ends in /mcp$"):
        played(front.url.removesuffix("/mcp"))


@pytest.mark.parametrize(
    ("command", "timeout", "cause"),
    [
        ("no-such-program --help", 120, "No such file or directory: 'no-such-program'$"),
        ("sh -c 'echo no module named rows >&2'", 120, "its stderr ends: no module named rows$"),
        ("sh -c 'cat > /dev/null; true'", 1, "in 1 s; the option timeout sets that$"),
    ],
)
def test_a_wrong_command_fails_at_once(command, timeout, cause):
    with pytest.raises(Outage, match=cause):
        in_batches(command, 8, timeout=timeout)


def test_a_process_that_dies_is_an_outage_with_its_last_words(monkeypatch):
    monkeypatch.setenv("TOOLS_KEY", KEY)
    with pytest.raises(Outage, match=r"connection was lost.*noise out of memory with \[key\]$"):
        played(COMMAND, tool_call("die"), api_key_env="TOOLS_KEY", replays=0)


def test_a_shared_process_that_dies_is_replaced():
    class Killing(Script):
        async def reply(self, request):
            nonlocal killed
            if request.turn == 1 and not killed:
                (killed := processes()[-1]).kill()
            return Reply(tool_call("pid") if request.turn < 2 else ANSWER)

    async def together():
        games = [make("qa", seed, mcp=COMMAND, mcp_shared=True, replays=1, **OPTIONS) for seed in range(4)]
        return await asyncio.gather(*(play(game, Killing()) for game in games))

    killed = None
    (pid,) = {pid for each in asyncio.run(together()) for pid in results(each)}
    assert int(pid) != killed.pid


@pytest.mark.parametrize("status", [500, 503, 404, 429])
def test_an_outage_starts_the_episode_again_in_a_new_session(front, status):
    class Failing(Script):
        async def reply(self, request):
            if request.turn == 1 and statuses:
                front.statuses.append(statuses.pop())
            return Reply(tool_call("count") if request.turn < 2 else ANSWER)

    statuses = [status]
    assert results(asyncio.run(play(make("qa", mcp=front.url, **OPTIONS), Failing()))) == ["1", "2"]
    statuses = [status] * 2
    with pytest.raises(Outage, match=f"HTTP {status}.*tried 2 times"):
        asyncio.run(play(make("qa", mcp=front.url, replays=1, **OPTIONS), Failing()))


def test_a_call_that_hangs_is_an_outage(front):
    played(front.url)
    with pytest.raises(Outage, match="no answer in 1 s"):
        played(front.url, tool_call("hang"), timeout=1, replays=0)


def test_an_internal_error_is_an_outage_unless_it_is_said_to_be_the_calls_fault(front):
    with pytest.raises(Outage, match=r"crash raised \(the database is away\).*errors=invalid"):
        played(front.url, tool_call("crash"), replays=0)
    assert results(played(front.url, tool_call("crash"), errors="invalid")) == ["Error: the database is away"]


@pytest.mark.parametrize("json_response", [False, True])
def test_an_answer_and_a_call_have_size_limits(json_response):
    with serving(json_response=json_response, max_request_body_size=5000) as front:
        assert results(played(front.url, tool_call("echo", text="a" * 6000)))[0].startswith("Error: HTTP 413")
        with pytest.raises(Outage, match="larger than the limit of 16 MB"):
            played(front.url, tool_call("echo", text="a", times=17 * 2**20), replays=0)


def test_a_server_with_no_handshake_is_spoken_to_in_the_newer_protocol(front):
    front.is_modern_only = True
    assert results(played(front.url, tool_call("pid"), tool_call("needs")))[1] == "Error: give a row, None"
    assert front.most_sessions == 0


_HANGS = """
import asyncio, json, sys
from mindgames import make, play, tool_call
from tests.core.toy import Script
asyncio.run(play(make("qa", **json.loads(sys.argv[1])), Script(tool_call("hang", **json.loads(sys.argv[2])))))
"""


@pytest.mark.parametrize(
    ("server", "stop"),
    [
        ("stdio", signal.SIGTERM),
        pytest.param("http", signal.SIGINT, marks=pytest.mark.matrix),
        pytest.param("stdio", signal.SIGINT, marks=pytest.mark.matrix),
        pytest.param("http", signal.SIGTERM, marks=pytest.mark.matrix),
    ],
    indirect=["server"],
)
def test_a_signal_in_mid_call_leaves_no_session_and_no_process(server, front, stop, tmp_path):
    file = tmp_path / "pid"
    given = [json.dumps(OPTIONS | {"mcp": server}), json.dumps({"file": str(file)} if server == COMMAND else {})]
    front.hanging.clear()
    with subprocess.Popen([sys.executable, "-c", _HANGS, *given], cwd=EXAMPLES.parent) as player:
        while not (front.hanging.is_set() or (file.exists() and file.read_text())):
            assert player.poll() is None
            time.sleep(0.05)
        player.send_signal(stop)
        assert player.wait() == -stop
    assert not (psutil.pid_exists(int(file.read_text())) if server == COMMAND else front.sessions)


def test_runs_with_and_without_tools_pair(front):
    with_tools, without = played(front.url, mcp_tools="echo", mcp_shared=True, timeout=5), played(None)
    assert episode_deal(with_tools) == episode_deal(without)
    assert with_tools.options.keys() - without.options.keys() == {"mcp", "mcp_tools", "mcp_shared"}


def test_a_resume_may_change_the_timeout_of_a_run_with_a_test_set():
    def recorded(**options):
        tests = [{"file": str(EXAMPLES / "questions.jsonl"), "compare": "text", **options}]
        return recorded_options(make("qa", **OPTIONS, **options, test_sets=tests).options)

    assert recorded(timeout=5, api_key_env="TOOLS_KEY") == recorded()


def test_it_is_known_as_a_conversation_before_it_starts(front):
    game = make("qa", mcp=front.url, **OPTIONS)
    assert grows(game) and waits(game) and front.most_sessions == 0
    assert len(at_the_start(game, tools_of)) == len(tools_of(game)) == len(mcp_server.NAMES)
    with pytest.raises(InputError, match="only the tool of tetris"):
        nemo_row(Deal("qa", 0, OPTIONS | {"mcp": front.url}), 0, tools=False)


def test_check_makes_no_calls_of_a_servers_tools(front):
    finding = Checker("qa", OPTIONS | {"mcp": front.url}, 2, 100_000).run("tools")
    assert finding.status == "skip" and "15 tools" in finding.detail


def test_a_dry_run_starts_no_server(tmp_path):
    pytest.importorskip("swift")
    settings = [f"--set={name}={value}" for name, value in (OPTIONS | {"mcp": f"touch {tmp_path}/started"}).items()]
    settings += ["--with=model=small", "--with=warm_start.steps=1", "--with=max_length=1024"]
    result = CliRunner().invoke(build_app(), ["train", "qa", *settings, "--dry-run", f"--out={tmp_path}/run"])
    assert result.exit_code == 0 and not (tmp_path / "started").exists(), result


def test_without_the_option_nothing_is_opened_awaited_or_imported():
    code = f"""
import asyncio, sys, mindgames
from mindgames.core.dialogue import grows, waits
from mindgames.core.lifetime import has_resources
game = mindgames.make("qa", **{OPTIONS!r})
assert not (has_resources(game) or waits(game) or grows(game))
assert asyncio.run(mindgames.play(game, mindgames.make_policy("bot:expert"))).success
assert not {{"mcp", "anyio", "httpx2", "aiohttp"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "given",
    [
        f"http://me:{KEY}@127.0.0.1/mcp",
        f"http://127.0.0.1/mcp?key={KEY}",
        f"server --api-key {KEY}",
        f"server --token={KEY}",
        f"env SEARCH_KEY={KEY} server",
        f"bridge --header 'Authorization: Bearer {KEY}'",
        f"server postgres://me:{KEY}@localhost/rows",
        f"bridge https://localhost/mcp?key={KEY}",
    ],
)
def test_a_key_in_the_option_is_refused_and_not_repeated(given):
    with pytest.raises(InputError, match="api_key_env") as error:
        make("qa", mcp=given, **OPTIONS)
    assert KEY not in str(error.value)


@pytest.mark.parametrize(
    "given",
    [
        "server --max-tokens 100000000 --primary-key customer_id --token-file /run/secrets/token",
        "sh -c 'exec server --api-key \"$SEARCH_KEY\" postgres://me:$SEARCH_KEY@localhost/rows'",
        "npx -y @scope/server@1.2 http://localhost:8000/a@b",
    ],
)
def test_a_command_with_no_key_is_taken(given):
    assert make("qa", mcp=given, **OPTIONS).options.mcp == given


@pytest.mark.parametrize("option", [{"mcp": "server"}, {"api_key_env": "HF_TOKEN"}])
def test_a_row_may_neither_run_a_command_nor_send_a_key(option, tmp_path):
    (file := tmp_path / "rows.jsonl").write_text(json.dumps({"env_config": {"name": "qa", **OPTIONS, **option}}))
    with pytest.raises(InputError, match="a row may not set"):
        read_deals(file)


CRASHING = """
from mcp.server import MCPServer

server = MCPServer("crashing")

@server.tool()
def query() -> str:
    raise ConnectionError("the database is down")

server.run()
"""


def test_a_tool_that_crashes_is_an_outage_unless_the_call_is_blamed(tmp_path):
    (file := tmp_path / "crashing_server.py").write_text(CRASHING)
    command, call = shlex.join([sys.executable, str(file)]), tool_call("query")
    with pytest.raises(Outage, match="query raised.*errors=invalid"):
        played(command, call, replays=0, mcp_shared=True)
    assert played(command, call, errors="invalid", mcp_shared=True).invalid == 1
