"""A method as a tool: its schema, its arguments and its result."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from mindgames.core.calls import TOOL_NAME
from mindgames.core.errors import IllegalMove, InputError
from mindgames.core.text import bounded

Method = TypeVar("Method", bound=Callable[..., Any])
Schema = dict[str, Any]
"""A tool as OpenAI's API and chat templates take it."""

_MARK = "_mindgames_tool"
_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)
_TAG = re.compile(r"<(?=/?(?:tool_\w+|tools|think)>)|\[(?=/?[A-Z]*_?TOOL)")


@dataclass(frozen=True, slots=True)
class Tool:
    schema: Schema
    method: str  # its name in the game, where a subclass may replace it
    arguments: type[BaseModel] | None = None  # None for a server's tool, whose method passes on any call

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The method's keyword arguments. Raises `IllegalMove` with what the model got wrong."""
        if self.arguments is None:
            return {"name": self.schema["function"]["name"], "arguments": dict(given)}
        try:
            values = self.arguments.model_validate(given)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc']))[:80]}: {each['msg']}" for each in error.errors()[:3])
            raise IllegalMove(f"wrong arguments for {self.schema['function']['name']}: {'; '.join(faults)}") from None
        return {str(field.alias): getattr(values, name) for name, field in self.arguments.model_fields.items()}


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool(*, name: str | None = None) -> Callable[[Method], Method]: ...
def tool(method: Any = None, /, *, name: str | None = None) -> Any:
    """Offer a method of a `Task` or a `Conversation` to the model. Its signature and docstring are its schema."""
    if method is None:
        return partial(tool, name=name)
    parameters = [*inspect.signature(method, eval_str=True).parameters.values()] if inspect.isfunction(method) else []
    is_named = all(each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters)
    if not (is_named and parameters and parameters[0].name == "self"):
        raise InputError(f"the tool {getattr(method, '__name__', method)} must be a method of self and named arguments")
    if not TOOL_NAME.fullmatch(name := name or method.__name__):
        raise InputError(f"the tool {name!r} needs a name of at most 64 ASCII letters, digits, _ and -")
    description, described = _read_docstring(inspect.getdoc(method) or "")
    # Under aliases, since pydantic keeps names such as `schema` and `json` for itself.
    fields: dict[str, Any] = {f"given_{each.name}": _field(each, described) for each in parameters[1:]}
    try:
        arguments = create_model(name, __config__=_ARGUMENTS, **fields)
        schema = arguments.model_json_schema(schema_generator=_Untitled)
    except PydanticUserError as error:
        raise InputError(f"the tool {name} takes what JSON cannot hold: {error.message.split('. ')[0]}") from None
    function = {"name": name, "description": description, "parameters": {k: schema[k] for k in schema if k != "title"}}
    setattr(method, _MARK, Tool({"type": "function", "function": function}, method.__name__, arguments))
    return method


def _field(parameter: inspect.Parameter, described: Mapping[str, str]) -> tuple[Any, Any]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    words: dict[str, Any] = {"description": described[parameter.name]} if parameter.name in described else {}
    return kind, Field(
        ... if parameter.default is parameter.empty else parameter.default, alias=parameter.name, **words
    )


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What describes the tool, and what its `Args:` section says of each argument."""
    section = _SECTION.search(text)
    entries = re.split(r"^(\w+)(?: \(.*?\))?:", inspect.cleandoc("\n" + section[1]) if section else "", flags=re.M)
    described = {name: " ".join(words.split()) for name, words in zip(entries[1::2], entries[2::2], strict=True)}
    return _SECTION.sub("", text).strip(), described


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def marked_tools(kind: type) -> dict[str, Tool]:
    """By name, in the order of their definitions."""
    marks = (
        replace(getattr(member, _MARK), method=method)
        for base in reversed(kind.__mro__)
        for method, member in vars(base).items()
        if isinstance(getattr(member, _MARK, None), Tool)
    )
    return {each.schema["function"]["name"]: each for each in marks}


def result_text(result: Any, limit: int) -> str:
    """A result as the model reads it. The markers that templates put around turns and results are broken by a space."""
    text = result if isinstance(result, str) else to_json(result, bytes_mode="hex").decode()
    return _TAG.sub(r"\g<0> ", bounded(text, limit))
