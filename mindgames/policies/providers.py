"""How the providers differ in what they must be sent. What they send back is read alike from all of them."""

from dataclasses import dataclass, field
from typing import Any

Switches = dict[str, tuple[Any, Any]]
"""Request fields that switch thinking, each with its values for off and for on."""

# Anthropic's older models take only the first, and its newer ones only the second.
BUDGETED, ADAPTIVE = {"type": "enabled", "budget_tokens": 2048}, {"type": "adaptive"}

_TEMPLATE: Switches = {"chat_template_kwargs": ({"enable_thinking": False}, {"enable_thinking": True})}
_TYPE: Switches = {"thinking": ({"type": "disabled"}, {"type": "enabled"})}
_BUDGET: Switches = {"thinking": ({"type": "disabled"}, BUDGETED)}
_EFFORT: Switches = {"reasoning_effort": ("none", "medium")}


@dataclass(frozen=True, slots=True)
class Provider:
    switch: Switches
    spare_switches: Switches = field(default_factory=dict)  # tried if that one is refused or ignored
    may_ignore: bool = False  # it takes the switch for a model that cannot think, where others refuse it
    max_tokens: str = "max_tokens"
    effort_in: str | None = None  # the object that takes `reasoning_effort` as its `effort`
    always: dict[str, Any] = field(default_factory=dict)


# By a part of the address. A gateway in front of a provider often names it in its host or path.
_PROVIDERS = {
    "openrouter": Provider(
        {"reasoning": ({"enabled": False}, {"enabled": True})},
        may_ignore=True,
        effort_in="reasoning",
        # Otherwise it cuts the middle out of a prompt that is too long for a small model.
        always={"plugins": [{"id": "context-compression", "enabled": False}]},
    ),
    "api.openai.com": Provider(_EFFORT, max_tokens="max_completion_tokens"),
    "api.anthropic.com": Provider(_BUDGET),
    "generativelanguage.googleapis.com": Provider(_EFFORT),
    "api.deepseek.com": Provider(_TYPE),
    "ollama.com": Provider(_EFFORT),
    ":11434/": Provider(_EFFORT, spare_switches=_TEMPLATE),  # Ollama's port
}
# vLLM and SGLang, or any of the above at an address that does not tell.
_ANY_OTHER = Provider(_TEMPLATE, spare_switches=_TYPE | _EFFORT, may_ignore=True)


def provider_at(url: str) -> Provider:
    return next((provider for part, provider in _PROVIDERS.items() if part in url.lower()), _ANY_OTHER)
