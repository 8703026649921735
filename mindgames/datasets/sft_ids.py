"""A row for supervised training as token ids: those that a sampler would have read, had the model given its replies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, NamedTuple, cast

from mindgames.core import Message, Reply, Request, Tokens, Turn
from mindgames.core.calls import answering
from mindgames.core.text import inert, opened_thought, split_thinking
from mindgames.core.tools import Schema
from mindgames.datasets.sft import is_taught
from mindgames.policies.renderer import Renderer
from mindgames.policies.template import Template

_MARK = "probesaid"
_ENDING_TOKENS = 32


class Example(NamedTuple):
    ids: list[int]
    taught: list[slice]  # of `ids`


@dataclass(frozen=True)
class _Asked:
    """As much of a `Request` as a renderer reads."""

    messages: list[Message]
    tools: list[Schema]
    earlier: list[Turn]


def examples(row: Mapping[str, Any], renderer: Renderer, most: int) -> Iterator[Example]:
    """A new example begins where a prompt does not extend the last. The row ends at a reply that passes `most` ids."""
    messages, tools, turns, example = row["messages"], row.get("tools") or [], list[Turn](), Example([], [])
    for place, said in enumerate(messages):
        # Replies before the first that is taught may be the opening's own examples, so the template writes them.
        if not (place and said["role"] == "assistant" and (turns or is_taught(said))):
            continue
        prompt = renderer.prompt(cast(Request, _Asked(messages[:place], tools, turns)))
        if messages[place - 1].get("name") == "raw_text":
            text = inert(said["content"]) + renderer.tokenizer.eos_token
        else:
            text = _as_written(said, tools, renderer.template, renderer.tokenizer.decode(prompt.ids[-_ENDING_TOKENS:]))
        reply = renderer.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        if len(ids := prompt.ids + reply) > most:
            break
        if not prompt.earlier and example.taught:
            yield example
        taught = example.taught if prompt.earlier else []
        example = Example(ids, taught + [slice(len(prompt.ids), len(ids))] * is_taught(said))
        tokens = Tokens(prompt.ids[prompt.earlier :], reply, [0.0] * len(reply), prompt.earlier)
        turns.append(Turn(0, {}, messages[:place], Reply(said["content"], tokens=tokens), []))
    if example.taught:
        yield example


def _as_written(said: Message, tools: list[Schema], template: Template, ending: str) -> str:
    """A reply as the model would write it after a prompt with this `ending`, up to the token that ends it."""
    text = said["content"].removeprefix(template.prefix)
    thought, answer = split_thinking(text)
    thinking, opener = text[: max(text.rfind(answer), 0)], opened_thought(ending).strip()
    if opener:  # the template has begun the thought
        closer = opener[0] + "/" + opener[1:]
        thinking = thinking.lstrip().removeprefix(opener).lstrip() or f"{closer}\n\n"
    elif thinking and not thought and ending.rstrip().endswith(thinking.split()[-1]):  # or has written an empty one
        thinking, answer = "", answer.lstrip()
    if calls := said.get("tool_calls"):
        form, words = template.tool_form, answer.lstrip()
        groups = [[call] for call in calls] if form and form.one_call_each else [calls]
        written = (_with_calls(said | {"content": words, "tool_calls": each}, tools, template) for each in groups)
        # A message keeps no space before its calls, and models that think leave an empty line there.
        space = "\n\n" if text.endswith("</think>") and thinking else answer.removesuffix(words)
        answer = space + "; ".join(written)
    else:
        answer = inert(answer)
    return thinking + answer + (template.end or template.tokenizer.eos_token)


def _with_calls(said: Message, tools: list[Schema], template: Template) -> str:
    """The reply with its calls in the form of the model's family, which only its template knows."""
    asked, results = {"role": "user", "content": "?"}, answering(said, [], "!")
    before = template.text([asked, {"role": "assistant", "content": _MARK}, *results], tools).partition(_MARK)[0]
    whole = template.text([asked, said, *results], tools)
    return whole[len(commonprefix([before, whole])) :].partition(template.end or template.tokenizer.eos_token)[0]
