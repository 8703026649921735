"""What the plugin changes in ms-swift so that its own commands play an environment as a game."""

from contextvars import ContextVar
from typing import Any

from swift.arguments import RLHFArguments

from mindgames.swift.about import ABOUT_ROUTE, AboutServer
from mindgames.swift.gym import Gym
from mindgames.swift.ranks import as_on_first

_ANSWER_SECONDS = 60.0
_STOCK = Gym(rewarded=True)
_GYM = ContextVar("gym", default=_STOCK)


def trainers_gym() -> Gym:
    """The flags of the trainer that is being made, with those of its servers."""
    return _GYM.get()


def read_gym_flags() -> None:
    """Read the environment's flags when ms-swift checks its own, which is before any weights or rows load."""
    check = RLHFArguments._check_grpo

    def check_with_gym(self: Any) -> None:
        check(self)
        _GYM.set(_gym_of(self) if self.rlhf_type == "grpo" else _STOCK)

    RLHFArguments._check_grpo = check_with_gym


def _gym_of(parsed: Any) -> Gym:
    gym = Gym.of(vars(parsed))
    for server in as_on_first(lambda: _ask_servers(getattr(parsed, "vllm_client", None))):
        gym = gym.beside(server)
    gym.check()
    return gym


def _ask_servers(client: Any) -> list[Gym]:
    """A server that lacks the plugin tells nothing."""
    servers = zip(client.sessions, client.base_urls, strict=True) if client else ()
    answers = [session.get(url + ABOUT_ROUTE, timeout=_ANSWER_SECONDS) for session, url in servers]
    return [AboutServer.model_validate_json(answer.content).gym for answer in answers if answer.ok]
