"""Calls each tool as a model might: with ordinary arguments, with awkward ones, with wrong ones, and malformed."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from typing import Any

from mindgames.core import Deal, Episode, Reply, Turn
from mindgames.core.calls import CLOSER, OPENER, Call, read_calls, spell_calls, tool_call
from mindgames.core.errors import GameError
from mindgames.core.lifetime import started
from mindgames.core.loop import Referee
from mindgames.core.tools import Schema
from mindgames.evaluation.check.players import NONSENSE, Broken, Verdict
from mindgames.evaluation.check.process import in_another_process

_VALUES: dict[str, list[Any]] = {
    "string": ["1", "", "word", "Two words", "it's", "1 + 1", "1 / 0", "SELECT 1", "é\n中", NONSENSE, "x" * 300],
    "integer": [1, 0, -1, 2, 1000],
    "number": [1, 0, -1, 0.5, 1000],
    "boolean": [True, False],
    "null": [None],
}
_OF_EACH_TYPE: list[Any] = ["word", 1, 0.5, True, None, [], {}]
_BOUNDS = ("minimum", "maximum")
_DEPTH = 3  # a schema may refer to itself
_CHOICES = 10  # of an enum
_BOTS_CALLS = 3  # of each tool


def tools(deal: Deal, schemas: Sequence[Schema], played: Sequence[Episode]) -> Verdict:
    """Each reply opens a game of its own, on seed 0. The bots' calls on that seed show which arguments make sense."""
    made = [call for each in played if each.seed == 0 for turn in each.turns for call in read_calls(turn.reply.text)]
    by_tool = calls_by_tool(schemas, made)
    replies = [reply for name, calls in by_tool.items() for reply in (*calls, calls[0] * 2, *_malformed(name))]
    replies = list(dict.fromkeys(replies))
    turns = {reply: asyncio.run(_first_turn(deal, reply)) for reply in replies}
    _check_alike(turns, asyncio.run(answers(deal, replies)), "the second time; draw from self.rng; share no state")
    _check_alike(turns, in_another_process(answers, deal, replies), "in another process; sort a set before you give it")
    if refused := [name for name, calls in by_tool.items() if all(turns[call].error for call in calls)]:
        return "warn", f"every call of {', '.join(refused)} was refused, so no result was tested; have a bot call it"
    return "pass", f"{len(replies)} calls of {', '.join(by_tool)}, right and wrong, were answered alike each time"


def calls_by_tool(schemas: Sequence[Schema], made: Sequence[Call]) -> dict[str, list[str]]:
    """For each tool, replies that call it, the most ordinary first."""
    by_tool = {}
    for function in (schema["function"] for schema in schemas):
        name = function["name"]
        known = [call.arguments for call in made if call.name == name and not call.fault][:_BOTS_CALLS]
        by_tool[name] = [tool_call(name, **each) for each in _arguments(function.get("parameters") or {}, known)]
    return by_tool


async def answers(deal: Deal, replies: Sequence[str]) -> list[str]:
    return [json.dumps((await _first_turn(deal, reply)).answers) for reply in replies]


async def _first_turn(deal: Deal, reply: str) -> Turn:
    async with started(deal.make()) as game:
        referee = Referee(game)
        try:
            return await referee.rule(referee.prompt(), Reply(reply))
        except GameError as error:
            cure = "a model may well send that, so raise mindgames.IllegalMove for it"
            raise Broken(f"the call {_brief(reply)} failed: {error.reason}; {cure}") from None


def _check_alike(turns: dict[str, Turn], again: list[str], where: str) -> None:
    for (reply, turn), answer in zip(turns.items(), again, strict=True):
        if json.dumps(turn.answers) != answer:
            raise Broken(f"the call {_brief(reply)} gave another result {where}")


def _brief(reply: str) -> str:
    return spell_calls(read_calls(reply)).replace(OPENER, "").replace(CLOSER, "")[:120]


def _malformed(name: str) -> list[str]:
    cut = f'{OPENER}{{"name": "{name}", "arguments": {{'
    return [cut, f"{cut}{CLOSER}", f"{cut[:-1]}[1]}}{CLOSER}", f"{OPENER}{CLOSER}", tool_call(f"not_{name}"[:64])]


def _arguments(schema: dict[str, Any], known: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A usual set of arguments, and then that set with one of them changed, left out or added."""
    made = _values(schema | {"type": "object"}, schema, _DEPTH)
    usual = known[0] if known else made[0]
    yield from (*known, *made, usual | {"no_such_argument": 1})
    for name, field in schema.get("properties", {}).items():
        yield from (usual | {name: value} for value in (*_values(field, schema, _DEPTH), *_OF_EACH_TYPE))
        yield {key: value for key, value in usual.items() if key != name}


def _values(field: Any, whole: dict[str, Any], depth: int) -> list[Any]:
    """Values for a field of a JSON schema, the most ordinary first."""
    if depth < 0 or not isinstance(field, dict):  # a server's schema may be any JSON schema, even `true`
        return [None]
    if "$ref" in field:
        named = whole.get("$defs") or whole.get("definitions") or {}
        return _values(named.get(field["$ref"].rpartition("/")[2]), whole, depth)
    if kinds := field.get("anyOf") or field.get("oneOf"):
        return [value for kind in kinds for value in _values(kind, whole, depth)]
    if "enum" in field or "const" in field:
        return field.get("enum", [field.get("const")])[:_CHOICES]
    if (kind := field.get("type")) == "array":
        if "prefixItems" in field:
            return [[_values(each, whole, depth - 1)[0] for each in field["prefixItems"]], []]
        items = _values(field.get("items", {}), whole, depth - 1)
        return [*([item] * field.get("minItems", 1) for item in items), items[:1] * 3, []]
    if kind == "object":
        parts = {name: _values(each, whole, depth - 1) for name, each in field.get("properties", {}).items()}
        usual = {name: values[0] for name, values in parts.items() if name in field.get("required", ())}
        changed = [usual | {name: value} for name, values in parts.items() for value in values]
        return [usual, *(changed or [{"word": 1}])]
    return [*(field[bound] for bound in _BOUNDS if bound in field), *_VALUES.get(str(kind), _OF_EACH_TYPE)]
