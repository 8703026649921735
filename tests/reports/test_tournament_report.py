import json
import shutil

import pytest
from markdown_it import MarkdownIt

from mindgames.core import InputError
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.tournament.standings import read_standings
from mindgames.reports.document import write_report
from mindgames.reports.viewer import write_page
from mindgames.reports.viewer.watch import Watch
from tests.evaluation.endpoint import COST, Endpoint, completion
from tests.evaluation.played import MARKUP, made_up, save
from tests.evaluation.tournaments import RACE, tournament
from tests.reports.test_report import drawn  # noqa: F401


def test_ratings_and_pairs_are_drawn_and_listed(tmp_path, drawn):  # noqa: F811
    tournament("one shaky two", "--episodes 8", out=tmp_path / "cup")
    text = write_report([tmp_path / "cup"], tmp_path / "report").read_text()
    players = read_standings(tmp_path / "cup").players
    ratings, matrix = drawn["tournament-1.png"].axes
    assert [label.get_text() for label in ratings.get_yticklabels()] == ["bot:one", "bot:shaky", "bot:two"]
    assert [list(series[0].get_xdata()) for series in ratings.containers] == [
        [player.rating.mean for player in players],
        [player.rating_without_forfeits.mean for player in players],
    ]
    shares = {label.get_position(): label.get_text() for label in matrix.texts}
    assert (shares[0, 1], shares[1, 0], shares[0, 2], len(shares)) == ("75%", "25%", "100%", 6)
    assert "| `bot:shaky` | `bot:two` | 12-0-4 | 75.0%" in text
    assert "## Results" not in text


def test_cross_play_is_drawn_beside_an_evaluation(tmp_path, drawn):  # noqa: F811
    tournament("zero expert", "--episodes 6 --set players=3", game=RACE, out=tmp_path / "cup")
    text = write_report([tmp_path / "cup", save(tmp_path / "run", [made_up(0, 1.0)])], tmp_path / "report").read_text()
    scores = [pair.score.mean for pair in read_standings(tmp_path / "cup").pairs]
    assert (drawn["tournament-1.png"].axes[1].images[0].get_array().ravel().tolist(), len(set(scores))) == (scores, 4)
    assert ("### Cross-play" in text, "## Rewards of `run`" in text) == (True, True)


def test_a_stopped_tournament_says_so_and_a_name_stays_text(tmp_path):
    with Endpoint(lambda request: completion("3")) as endpoint, pytest.raises(Unfinished):
        line = f"--base-url {endpoint.url} --max-cost {3 * COST} --workers 1"
        tournament("one two", line, f"--policy=openai:../\x1b[31m{MARKUP}", out=tmp_path / "cup")
    page = MarkdownIt("gfm-like", {"linkify": False}).render(write_report([tmp_path / "cup"], tmp_path).read_text())
    assert "It is unfinished:</strong> 5 of 600" in page
    assert (page.count("<img"), "\x1b" in page, "&lt;/script&gt;" in page) == (1, False, True)
    assert len(list(tmp_path.glob("cup/games/*/run.json"))) == 6


@pytest.mark.parametrize(
    ("table", "cause"),
    [({"folder": "games/../../other"}, "tables.0.folder"), ({"seats": [0, 2]}, "a player that is not in the list")],
)
def test_a_record_that_points_elsewhere_is_refused(tmp_path, table, cause):
    tournament("one two", "--episodes 1", out=tmp_path)
    record = json.loads((tmp_path / "tournament.json").read_text())
    record["tables"][0] |= table
    (tmp_path / "tournament.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=cause):
        write_page([tmp_path], tmp_path / "view.html")


def test_a_limit_holds_for_each_seating_and_the_report_needs_no_games(tmp_path):
    tournament("one two also_two", "--episodes 3", out=tmp_path / "cup")
    notes = write_page([tmp_path / "cup"], tmp_path / "view.html", limit=2)
    assert notes == ["cup: only the first episodes of each seating are shown, as asked"]
    assert (tmp_path / "view.html").read_text().count('<script type="text/plain">') == 12
    shutil.rmtree(tmp_path / "cup" / "games")
    assert "| `bot:two` | `bot:also_two` | 0-6-0 |" in write_report([tmp_path / "cup"], tmp_path).read_text()


def test_a_watched_tournament_takes_its_players_new_labels(tmp_path):
    tournament("one two", "--episodes 1", out=tmp_path)
    watch, standings = Watch([tmp_path]), json.loads((tmp_path / "tournament.json").read_text())
    standings["players"][0]["label"] = "renamed"
    (tmp_path / "tournament.json").write_text(json.dumps(standings))
    assert {name for row in watch.news("", 0, 0)["rows"] for name in row["seats"]} == {"renamed", "bot:two"}
