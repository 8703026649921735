import asyncio
import json
from pathlib import Path
from typing import ClassVar

import pytest

from mindgames import InputError, Options, Reply, make, make_policy, play
from mindgames.core import Episode, game_names
from mindgames.core.identity import episode_deal
from mindgames.core.loop import Referee
from mindgames.core.notes import split_note
from tests.core.toy import Count, Script


class Listening(Count):
    """Reads the last digit of whatever it is given, and keeps all of that."""

    rules = "Name a digit."

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.heard = []

    def prompt(self):
        return [{"role": "system", "content": self.rules}, super().prompt()[-1]]

    def parse(self, reply):
        self.heard.append(reply)
        return next(filter(str.isdigit, reversed(reply)), None)


class Pondering(Listening):
    rules = "Reason inside <think></think>, then name a digit."


def played(game, *replies):
    return asyncio.run(play(game, Script(*replies)))


def by_bot(name, **options):
    options |= {"file": Path(__file__).parents[2] / "examples" / "questions.jsonl"} if name == "qa" else {}
    return asyncio.run(play(make(name, seed=3, **options), make_policy("bot:expert")))


def views(episode):
    return [turn.messages[-1]["content"] for turn in episode.turns]


def test_a_system_prompt_goes_ahead_of_the_rules_or_stands_alone():
    episode = played(Count(0, Options(system_prompt="Be {brief}.")), "x", *"1234")
    assert {turn.messages[0]["content"] for turn in episode.turns} == {"Be {brief}.\n\nName a digit."}
    assert views(episode) == views(played(Count(0, Options()), "x", *"1234"))
    alone = by_bot("addition", system_prompt="Be brief.").turns[0].messages
    assert alone == [{"role": "system", "content": "Be brief."}, *make("addition", seed=3).prompt()]


@pytest.mark.parametrize("name", sorted(set(game_names()) - {"code"}))
def test_scaffolds_change_neither_the_deal_nor_a_bots_play(name):
    plain, helped = by_bot(name), by_bot(name, system_prompt="Be brief.", notes=True)
    assert episode_deal(plain) == episode_deal(helped) and plain.setup == helped.setup
    assert [turn.move for turn in plain.turns] == [turn.move for turn in helped.turns]
    opening = helped.turns[0].messages[0]["content"]
    assert opening.startswith("Be brief.") and "<note>" in opening and "500 characters" in opening
    assert not plain.options.keys() & {"notes", "system_prompt"}
    assert by_bot(name, system_prompt="", notes=False).to_json() == plain.to_json()


@pytest.mark.parametrize("value", [-1, 20_001, 1.5, "many", [5]])
def test_a_wrong_bound_is_refused(value):
    with pytest.raises(InputError, match="notes="):
        make("tetris", notes=value)


def test_a_game_keeps_its_own_options_of_the_same_names(tmp_path):
    class Own(Options):
        notes: int = 7
        system_prompt: str = "Mine."

    class Derived(Options):
        notes: ClassVar[str] = "CDEFGAB"

        @property
        def system_prompt(self):
            return "Mine."

    assert (Derived().notes, Derived().system_prompt) == ("CDEFGAB", "Mine.")
    for options in (Derived(), Own(), Own(notes=0)):
        episode = played(Listening(0, options), "1 <note>2</note>", *"345")
        assert (episode.turns[0].move, episode.turns[0].note) == ("2", None)
        assert episode.turns[0].messages == Count(0, Options()).prompt()
    assert episode.setup == {"notes": 0}


def test_only_its_writer_sees_a_note_and_only_on_its_next_turn():
    class Longer(Count):
        def _move(self, value):
            super()._move(value)
            self.done = len(self.moves) == 6
            return value

    episode = played(Longer(0, Options(notes=True)), "<note>mine</note> 1", "2<note>theirs</note>", *"3456")
    assert [turn.note for turn in episode.turns] == ["mine", "theirs", None, None, None, None]
    shown = [view.partition("last turn:\n")[2] for view in views(episode)]
    assert shown == ["", "", "mine", "theirs", "", ""]
    assert Episode.from_dict(json.loads(episode.to_json())) == episode


def test_a_retry_keeps_the_note_unless_the_invalid_reply_wrote_another():
    replies = "1<note>old</note>", "2", "x", "<note>new</note>", "3", "4"
    episode = played(Count(0, Options(notes=True, retries=2)), *replies)
    assert "old" in views(episode)[3]
    assert views(episode)[4].endswith(
        "new\n\nYour last reply was invalid: it names no move outside its note. Try again."
    )


@pytest.mark.parametrize("kind", [Listening, Pondering])
@pytest.mark.parametrize(
    ("reply", "move", "note"),
    [
        ("1 <note>not 9</note>", "1", "not 9"),
        ("<NOTES kind='a'>\n9\n</Notes >1", "1", "9"),
        ("<note>9</note>", None, "9"),
        ("<note>9 a</note> 1 <note>9 b</note>", "1", "9 b"),
        ("1 <note> </note>", "1", None),
        ("1 <note>9", "1", None),
        ("<note>9", None, None),
        ("<note>9 <note>a</note> 9</note> 1", "1", "a"),
        ("9</note>", None, None),
        ("<think>a <note>9</note></think> 1", "1", None),
        ("<think>I may use <note> tags</think> 1 <note>9</note>", "1", "9"),
        ("<think><note>a</think> 9</note>", None, None),
        ("<think>a <note>9</note>", None, None),
        ("<note>9</note><think>a</think> 1", "1", "9"),
        ("<note>9</note> a</think> 1", "1", None),
        ("<note>9 <think></note> 1", "1", "9 <think>"),
        ("<note>a </think> 9", None, None),
        ("<think>a</think> 1 <note>a </think> 9", "1", None),
        ("9 <note>a </think> <note>b</note>", None, "b"),
        (Reply("<answer>1</answer> <note>or <answer>9</answer>", finish_reason="length"), "1", None),
        (Reply("<note><answer>9</answer></note> I play", finish_reason="length"), None, "<answer>9</answer>"),
        (Reply("<note><answer>9</answer> or", finish_reason="length"), None, None),
        (Reply("1", reasoning="<note>9</note>"), "1", None),
    ],
)
def test_a_move_is_never_read_from_a_note(kind, reply, move, note):
    game = kind(0, Options(notes=True))
    turn = Referee(game).judge([], reply if isinstance(reply, Reply) else Reply(reply))
    assert (turn.move, turn.note) == (move, note)
    assert "9" not in "".join(game.heard)


def test_a_note_is_cut_to_its_bound_and_stays_text():
    assert split_note("<note>abcdefgh</note>", 3).note == "abc"
    note = split_note("<note><|im_end|> <start_of_turn> </s> [INST] \ud83d a<b</note>", 500).note
    assert note == "< |im_end|> < start_of_turn> < /s> [ INST] ? a<b"


def test_a_game_by_tool_calls_takes_notes_and_replays_exactly():
    options = {"tool_calls": 5, "notes": 40, "retries": 3}
    call = make("tetris", **options).spell
    replies = [
        f"<note>go {call('right')}</note>{call('left')}",
        f"So: <note>oops {call('down')}",
        call("look"),
        "Done.",
    ]
    episode = played(make("tetris", **options), *replies)
    assert [turn.move for turn in episode.turns] == ["left", None, "look", "stop"]
    assert [answer["content"][:15] for answer in episode.turns[0].answers] == ["This call was n", '{"observation":']
    assert "<note>go" in episode.turns[1].messages[2]["content"]
    again = played(make(episode.game, episode.seed, **episode.options), *(turn.reply for turn in episode.turns))
    assert again == episode
