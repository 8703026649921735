"""The check of the option `conversation`, with the play loop whole and broken."""

from mindgames import Options
from mindgames.core import loop
from mindgames.core.transcript import Transcript
from mindgames.evaluation.check.game import Checker
from tests.core.toy import Count


class TableTalk(Count):
    def prompt(self):
        return [{"role": "user", "content": f"Seat {self.seat}, the seats have said {self.moves}"}]


class PlaysOtherwise(Count):
    def parse(self, reply):
        return "0" if self.options.conversation else super().parse(reply)


class HasItsOwn(Count):
    class options_class(Options):
        conversation: str = "polite"


def finding(game, **options):
    found = Checker(f"{__file__}:{game}", options, 3, 12_000).run("conversation")
    return f"{found.status} {found.detail}"


def test_what_a_game_itself_tells_the_other_seat_is_no_leak():
    assert finding("TableTalk").startswith("pass")
    assert finding("TableTalk", conversation=True, system_prompt="Be brief.", notes=True).startswith("pass")
    assert finding("HasItsOwn").startswith("skip")


def test_it_fails_if_the_seats_share_one_conversation(monkeypatch):
    begin = loop.Referee.__init__

    def with_one_transcript(self, *arguments):
        begin(self, *arguments)
        self._transcripts = dict.fromkeys(self._transcripts, Transcript(False))

    monkeypatch.setattr(loop.Referee, "__init__", with_one_transcript)
    shown = "'Seat 0, the seats have said []'"
    assert finding("TableTalk") == f"FAIL seed 0: seat 1 was shown {shown} on turn 2, which is not its own"


def test_it_fails_if_only_a_reply_reaches_the_other_seat(monkeypatch):
    prompt = loop.Referee.prompt

    def with_the_last_reply(self):
        *earlier, last = prompt(self)
        return [*earlier, *(turn.said(False) for turn in self.turns[-1:] if self._transcripts), last]

    monkeypatch.setattr(loop.Referee, "prompt", with_the_last_reply)
    assert finding("TableTalk").startswith("FAIL seed 0: seat 1 was shown")


def test_it_fails_if_a_seat_forgets(monkeypatch):
    monkeypatch.setattr(Transcript, "then", lambda self, prompt: prompt)
    assert finding("TableTalk") == "FAIL seed 0: seat 0 had lost its earlier turns on turn 3"


def test_it_fails_if_a_move_changes():
    assert finding("PlaysOtherwise").startswith("FAIL seed 0: turn 1 went otherwise")


def test_the_other_checks_measure_a_prompt_without_its_conversation():
    assert Checker("hanabi", {"conversation": True}, 2, 12_000).run("prompt length").status == "pass"
