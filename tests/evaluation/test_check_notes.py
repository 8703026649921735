"""The check of notes, on a game that repeats each reply to the other seat, with the play loop whole and broken."""

from mindgames import Options
from mindgames.core import loop
from mindgames.core.notes import split_note
from mindgames.evaluation.check.game import Checker
from tests.core.toy import Count


class TableTalk(Count):
    said = ""

    def prompt(self):
        return [{"role": "user", "content": f"The other seat said: {self.said}"}]

    def parse(self, reply):
        self.said = reply
        return reply[:1] if reply[:1].isdigit() else None


class Melody(Count):
    def spell(self, move):
        return f"<note>{move}</note>"

    def parse(self, reply):
        return super().parse(reply.removeprefix("<note>").removesuffix("</note>"))


class Tune(Melody):
    class options_class(Options):
        notes: int = 4


class OnePad(dict):
    def get(self, seat):
        return super().get(0)


def finding(game, **options):
    found = Checker(f"{__file__}:{game}", options, 3, 12_000).run("notes")
    return f"{found.status} {found.detail}"


def test_a_game_that_repeats_replies_never_gets_a_note_to_repeat():
    assert finding("TableTalk").startswith("pass 12 notes")


def test_it_fails_if_the_game_is_given_the_whole_reply(monkeypatch):
    monkeypatch.setattr(loop, "split_note", lambda text, limit: split_note(text, limit)._replace(rest=text))
    assert finding("TableTalk") == "FAIL seed 0: the note of seat 0 reached seat 1 on turn 2"


def test_it_fails_if_the_seats_share_their_notes(monkeypatch):
    begin = loop.Referee.__init__

    def with_one_pad(self, *arguments):
        begin(self, *arguments)
        self._notes = OnePad()

    monkeypatch.setattr(loop.Referee, "__init__", with_one_pad)
    assert finding("Count") == "FAIL seed 0: the note of seat 0 reached seat 1 on turn 2"


def test_a_game_whose_moves_look_like_notes_fails_only_with_notes_on():
    assert finding("Melody").startswith("warn seed 0: turn 1 was read as 'None' beside a note")
    assert finding("Melody", notes=True).startswith("FAIL")
    assert finding("Tune").startswith("skip")
