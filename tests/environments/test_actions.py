"""Reading an action from a reply, and what is shown of an observation."""

import random

import pytest

from mindgames.core import IllegalMove
from mindgames.environments.actions import Actions
from mindgames.environments.observations import as_text, legend

SCHEMA = {
    "title": "Shot",
    "$defs": {"Side": {"title": "Side", "type": "string", "enum": ["left", "right"]}},
    "properties": {
        "metadata": {"type": "object"},
        "side": {"$ref": "#/$defs/Side", "description": "Where to"},
        "title": {"title": "Title", "type": "integer", "minimum": 7, "maximum": 9},
    },
    "required": ["side", "title"],
}
AS_TEXT = Actions.of(SCHEMA, "text")


@pytest.mark.parametrize(
    "reply",
    [
        '{"side": "left"}',
        'I go left.\n```json\n{\n  "side": "left"\n}\n```\nThat should do.',
        'First I thought {"side": "right"}, but no: {"side": "left"}',
        '{"side": "left"} leaves me at {"x": 3}, and the set {} is empty',
        r"\frac{1}{2} + " * 2000 + '{"side": "left"}',
        'The form is {"side": ...}, so {"side": "left"}',
    ],
    ids=["bare", "fenced", "draft", "remarks", "braces", "form"],
)
def test_the_last_object_that_names_a_field_is_the_action(reply):
    assert AS_TEXT.read(reply) == {"side": "left"}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("left", "holds no JSON object"),
        ('{"side": "right"} No, better: {"side": "le', "not valid: Unterminated string"),
        ('{"title": {"side": "left"}, "side":', "not valid"),
        ('{"title": NaN, "more": {"side": "left"}}', "not valid"),
        ('{"side": "\\ud800"}', "not valid"),
        ('{"side": ' + "[" * 100_000, "not valid"),
        ('{"side": 1}' * 1001, "more than 1,000"),
    ],
    ids=["none", "cut after a draft", "cut after a part", "nan", "surrogate", "deep", "many"],
)
def test_no_draft_or_part_stands_in_for_a_broken_action(reply, why):
    with pytest.raises(IllegalMove, match=why):
        AS_TEXT.read(reply)


def test_a_free_text_is_sent_whole_even_if_it_holds_json():
    actions, code = Actions.of({"properties": {"code": {"type": "string"}}}, None), 'print({"code": 1})'
    assert (actions.tools(), actions.read(code)) == ([], {"code": code})


def test_the_tool_has_each_type_in_place_and_no_titles_or_metadata():
    assert Actions.of(SCHEMA, None).tools()[0]["function"]["parameters"] == {
        "type": "object",
        "required": ["side", "title"],
        "properties": {
            "side": {"type": "string", "enum": ["left", "right"], "description": "Where to"},
            "title": {"type": "integer", "minimum": 7, "maximum": 9},
        },
    }


@pytest.mark.parametrize("form", ["tool", "text"])
def test_random_actions_cover_the_schema_and_are_read_back(form):
    actions, rng = Actions.of(SCHEMA, form), random.Random(0)
    drawn = {tuple(actions.read(actions.spell(actions.draw(rng, ""))).values()) for _ in range(100)}
    assert drawn == {(side, title) for side in ("left", "right") for title in (7, 8, 9)}


def test_a_random_text_does_not_grow_with_what_the_environment_quotes():
    actions = Actions.of({"properties": {"say": {"type": "string"}}}, None)
    assert actions.draw(random.Random(0), "x" * 1000) == {"say": "x" * 40}


def test_a_board_keeps_its_rows_and_its_fields_are_explained():
    fields = {"board": [[0, 1], [1, 0]], "turn": 2, "moves": [1, 2]}
    schema = {
        "description": "A position.\n\nAttributes:\n    board: From the top.\n        1 is yours.\n    key: Hidden",
        "properties": {"turn": {"description": "From 1"}},
    }
    assert as_text(fields) == "board:\n[0, 1]\n[1, 0]\nturn: 2\nmoves: [1, 2]"
    assert legend(fields, schema) == ["- board: From the top. 1 is yours.", "- turn: From 1"]


@pytest.mark.parametrize(
    ("reply", "sent"),
    [('{"answer": "4"}', "4"), ('```json\n{"answer": "4"}\n```', "4"), ('{"other": "4"}', '{"other": "4"}')],
)
def test_a_free_text_may_come_as_the_whole_action(reply, sent):
    assert Actions.of({"properties": {"answer": {"type": "string"}}}, "text").read(reply) == {"answer": sent}
