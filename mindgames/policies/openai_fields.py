"""The sampling settings as request fields, and what to do when the endpoint refuses or ignores one."""

import re
from collections.abc import Collection
from typing import Any

from mindgames.core import InputError, Message, Sampling
from mindgames.core.text import split_thinking
from mindgames.policies.account import Account
from mindgames.policies.openai_errors import BadRequest
from mindgames.policies.openai_replies import Answer
from mindgames.policies.providers import ADAPTIVE, BUDGETED, Provider

_THINKING = "thinking"
_ABOUT_THINKING = re.compile(r"\bthink|\breasoning\b", re.IGNORECASE)


class Fields:
    """A policy's request fields. All turns share them, so a refusal is met once. `optional` names mere defaults."""

    def __init__(self, sampling: Sampling, provider: Provider, optional: Collection[str]) -> None:
        self._sampling, self._provider = sampling, provider
        self._optional = set(optional) - set(sampling.extra_body)
        self._left_out: set[str] = set()
        self._switches, self._spares = dict(provider.switch), provider.spare_switches
        self._switch_works = self._switch_noted = False
        self._refused_forms: list[Any] = []  # of the `thinking` field, since the last answer

    def recall(self, left_out: Collection[str]) -> None:
        """Leave out the settings that were refused before the run resumed, even if the endpoint would take them now."""
        self._left_out |= self._optional.intersection(left_out)

    def current(self) -> dict[str, Any]:
        """`extra_body` has the last word, and a null there leaves a field out."""
        sampling, provider = self._sampling, self._provider
        # Of two that are refused together, the earlier is left out.
        fields: dict[str, Any] = {
            "top_k": sampling.top_k,
            "top_p": sampling.top_p,
            "temperature": sampling.temperature,
            provider.max_tokens: sampling.max_tokens,
            "stop": list(sampling.stop) or None,
        }
        fields = {name: value for name, value in fields.items() if name not in self._left_out} | provider.always
        if (thinking := self._thinking) is not None:
            fields |= {name: values[thinking] for name, values in self._switches.items()}
        extra = dict(sampling.extra_body)
        if provider.effort_in and (effort := extra.pop("reasoning_effort", None)):
            fields[provider.effort_in] = fields.get(provider.effort_in, {}) | {"effort": effort}
        for name, value in extra.items():
            both_objects = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if both_objects else value
        return {name: value for name, value in fields.items() if value is not None or name in extra}

    def refused(self, sent: dict[str, Any], refusal: BadRequest, account: Account) -> None:
        """Change the fields so that the request is worth sending again, or else raise."""
        if sent != self.current():
            return
        switches = [] if self._thinking is None else list(self._switches)
        ours = [*Sampling.model_fields, *switches]
        named = [name for name, value in sent.items() if value is not None and refusal.names(name, bare=name in ours)]
        if settings := [name for name in named if name not in switches]:
            self._leave_out(next((name for name in settings if name in self._optional), settings[0]), refusal, account)
            return
        if not (blamed := named or (switches if _ABOUT_THINKING.search(refusal.message) else [])):
            raise refusal
        if _THINKING in blamed and self._thinking and self._try_another_form(refusal.message.lower()):
            return
        self._switches = {name: values for name, values in self._switches.items() if name not in blamed}
        if not (self._switches or self._try_spares()):
            self._leave_out(_THINKING, refusal, account)

    def heeded(self, sent: dict[str, Any], messages: list[Message], answer: Answer, account: Account) -> bool:
        """Whether the answer may be played as one that was sampled with thinking on or off, as asked."""
        self._refused_forms.clear()
        if (thinking := self._thinking) is None or self._switch_noted:
            return True
        if thinking:
            # A model that can think may choose not to, and a thought that was cut off may have no marker.
            self._switch_works |= answer.may_have_thought or not self._provider.may_ignore
            if self._switch_works or answer.finish_reason == "length":
                return True
        elif not answer.thought_apart:
            # Any model may write a thought into its text now and then, and some prompts ask for one.
            self._switch_works |= not answer.reasoning
            if self._switch_works or any(split_thinking(str(message["content"]))[0] for message in messages):
                return True
        if sent != self.current() or (_THINKING not in self._optional and self._try_spares()):
            return False
        finding = f"the model {'shows no thinking' if thinking else 'thinks'} in spite of {self._flag(_THINKING)}"
        if _THINKING not in self._optional and (not thinking or answer.reports_thinking):
            raise InputError(f"{finding}; leave that out, or give the endpoint's own switch in --extra-body")
        self._switch_noted = True
        account.note(finding)
        return True

    @property
    def _thinking(self) -> bool | None:
        return None if _THINKING in self._left_out else self._sampling.thinking

    def _try_spares(self) -> bool:
        """Add all spare switches at once, since each try may be paid for. An endpoint names one that it refuses."""
        spares, self._spares = self._spares, {}
        self._switches |= spares
        return bool(spares)

    def _try_another_form(self, refusal: str) -> bool:
        """A refusal that speaks of the forms comes from an endpoint that reads the field."""
        off, on = self._switches[_THINKING]
        self._refused_forms.append(on)
        wanted = ADAPTIVE if "adaptive" in refusal and on != ADAPTIVE else BUDGETED
        if wanted in self._refused_forms or not ("adaptive" in refusal or "budget_tokens" in refusal):
            return False
        self._switches[_THINKING], self._switch_works = (off, wanted), True
        return True

    def _leave_out(self, name: str, refusal: BadRequest, account: Account) -> None:
        if name not in self._optional:
            raise InputError(f"the endpoint refuses {name}; change or leave out {self._flag(name)} ({refusal})")
        self._left_out.add(name)
        account.note(f"{name} is left out, since the endpoint refuses it ({refusal})", left_out=name)

    def _flag(self, name: str) -> str:
        name = "max_tokens" if name == self._provider.max_tokens else name
        if name != "reasoning_effort" and (name in self._sampling.extra_body or name not in Sampling.model_fields):
            return f"{name} in --extra-body"
        return "--no-thinking" if name == _THINKING and not self._sampling.thinking else f"--{name.replace('_', '-')}"
