"""`mindgames view --watch`: its server, and the page that follows a run."""

import base64
import http.client
import json
import signal
import subprocess
import sys
import threading
import zlib
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner

from mindgames.cli import view as view_command
from mindgames.core import InputError, Reply
from mindgames.reports.sources import Source
from mindgames.reports.viewer.server import PageServer
from mindgames.reports.viewer.watch import Watch
from mindgames.rl.record import StepRecord
from tests.cli.commands import alone
from tests.evaluation.played import made_up, save
from tests.training.finished_run import SECRET, append, finished_run


def train(folder, steps, said="first", episodes=1):
    """As a trainer writes them, after cutting the record back to the step before the first."""
    record = StepRecord(folder, steps[0] - 1)
    for step in steps:
        played = [made_up(seed, step, turns=3, reply=Reply(f"{said} {step}")) for seed in range(episodes)]
        record.write(step, {"score": step, "success": 0.5, "eval_score": step / 2}, played)


@pytest.fixture
def serve():
    def serve(*paths):
        server = servers.enter_context(PageServer(paths))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.callback(server.shutdown)
        return server

    with ExitStack() as servers:
        yield serve


def get(url, path, host=None, method="GET"):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(
            method, urlsplit(url).path.rstrip("/") + path, headers={} if host is None else {"Host": host}
        )
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_a_look_reads_and_sends_only_what_is_new(tmp_path, monkeypatch):
    train(tmp_path, [1, 2])
    watch, read, as_written = Watch([tmp_path]), [], Source.read
    monkeypatch.setattr(Source, "read", lambda *given: read.append(given[1]["step"]) or as_written(*given))
    edition = watch.news("", 0, 0)["edition"]
    train(tmp_path, [3])
    append(tmp_path / "rollouts/episodes.jsonl", '{"version": 1, "ga')
    news = watch.news(edition, 2, 2)
    assert ([row["step"] for row in news["rows"]], [point["step"] for point in news["points"]]) == ([3], [3])
    assert watch.news(edition, 3, 3) == {"edition": edition, "rows": [], "points": [], "notes": []}
    assert read == [3]
    assert watch.replay(news["rows"][0]["id"])["turns"][0]["text"] == "first 3"


@pytest.mark.parametrize("steps", [[2], [2, 3], [2, 3, 4]], ids=["shorter", "as long", "longer"])
def test_a_resume_that_cuts_the_files_back_starts_a_new_index(tmp_path, steps):
    train(tmp_path, [1, 2, 3])
    watch = Watch([tmp_path])
    old = watch.news("", 0, 0)
    train(tmp_path, steps, "again")
    assert watch.replay(old["rows"][1]["id"]) is None  # its place holds another episode
    new = watch.news(old["edition"], 3, 3)
    assert new["edition"] != old["edition"] and [point["step"] for point in new["points"]] == [1, *steps]
    said = [watch.replay(row["id"])["turns"][0]["text"] for row in new["rows"]]
    assert said == ["first 1", *(f"again {step}" for step in steps)]


def test_an_evaluation_is_followed_past_a_bad_line_and_until_it_is_removed(tmp_path):
    watch, file = Watch([tmp_path]), tmp_path / "episodes.jsonl"
    save(tmp_path, [made_up(0, 1.0)])
    append(file, f"oops\n{made_up(1, 1.0).to_json()}\n")
    watch.news("", 0, 0)
    news = watch.news("", 0, 0)
    assert ([row["seed"] for row in news["rows"]], news["points"]) == ([0, 1], [])
    assert len(news["notes"]) == 1 and "line 2: not JSON" in news["notes"][0]
    with pytest.raises(InputError, match="line 2: not JSON"):
        Watch([tmp_path])
    file.unlink()
    emptied = watch.news(news["edition"], 2, 0)
    assert emptied["edition"] != news["edition"] and emptied["rows"] == emptied["notes"] == []


def test_the_server_has_only_the_page_and_its_data_and_only_for_its_own_host(tmp_path, serve):
    server, news = serve(finished_run(tmp_path)), "/news?edition=&rows=0&points=0"
    assert server.socket.getsockname()[0] == "127.0.0.1"
    for host in (None, "localhost:9000"):  # a tunnel may have another port
        status, packed = get(server.url, news, host)
        index = zlib.decompress(base64.b64decode(packed)).decode()
        assert (status, len(json.loads(index)["rows"])) == (200, 11) and SECRET not in index
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", ""):
        assert [get(server.url, path, host)[0] for path in ("/", news)] == [403, 403]
    for path in ("/.env", "/recipe.yaml", "/../metrics.jsonl", "/replay?id=../.env", "/news?edition=&rows=x&points=0"):
        assert get(server.url, path)[0] == 404
    for stranger in (server.url.replace(server.root, ""), server.url.replace(server.root, "/" + "x" * 24)):
        assert [get(stranger, path)[0] for path in ("/", news)] == [403, 403]
    assert get(server.url, "/", method="POST")[0] == 501


def test_the_command_names_what_is_wrong(tmp_path, serve):
    taken = serve(tmp_path).server_address[1]
    faults = {f"--watch --port {taken}": "in use", "--port 8000": "goes with --watch", "--watch --limit 2": "leave out"}
    for line, fault in (faults | {f"--watch {tmp_path}/typo": "no such file"}).items():
        with pytest.raises(InputError, match=fault):
            CliRunner().invoke(alone(view_command), [str(tmp_path), *line.split()], catch_exceptions=False)


@pytest.mark.slow
def test_ctrl_c_ends_the_command_cleanly(tmp_path):
    command = [sys.executable, "-m", "mindgames", "view", tmp_path, "--watch", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            status, page = get(process.stdout.readline().split()[2], "/")
        finally:
            process.send_signal(signal.SIGINT)
        assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)
    assert status == 200 and "<title>" in page and list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_curve_and_the_list_follow_a_run_and_the_reader_keeps_their_place(browser, tmp_path, serve):
    def drawn():
        return page.each("#curve .score .steps", "(path) => path.getAttribute('d').split('L').length")

    page, server = browser, serve(tmp_path)
    page.resize(1280, 720)
    page.open(server.url)
    assert page.text("#count") == "No episode yet" and not page.in_view("#curve")
    train(tmp_path, [1, 2, 3], episodes=15)
    page.wait("#curve", "step 3")
    assert drawn() == [3] and page.in_view("#curve .score") and page.column("step")[::15] == ["3", "2", "1"]
    page.filter("seed!=1")
    page.press("ArrowDown", "PageDown", "PageDown")
    chosen, place = page.text("#rows .chosen"), page.boxes("#rows .chosen")
    train(tmp_path, [4], episodes=15)
    page.wait("#count", "of 56")
    assert (page.text("#rows .chosen"), drawn()) == (chosen, [4])
    assert page.boxes("#rows .chosen")[0]["y"] == pytest.approx(place[0]["y"], abs=1)
    page.go("Enter")
    page.press("ArrowRight")
    train(tmp_path, [2], "again", episodes=15)
    page.wait("#count", "of 28")
    assert (page.text(".reply pre"), page.text("#position"), drawn()) == ("first 2", "Turn 2 of 3", [2])
    page.go("Escape")
    page.press("Home")
    page.go("Enter")
    assert page.text(".reply pre") == "again 2" and "filter=seed" in page.place
    assert page.errors == [] and all(url.startswith((server.url, "about:", "data:")) for url in page.requests)
    page.visit("about:blank")
