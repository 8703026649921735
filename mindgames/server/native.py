"""What our own client, `nemo:URL`, exchanges with us under one extra key, so that a game pays the same when served.

NeMo Gym's protocols lose what that takes. They cut a seed short, split a reply, send a tool's calls one by one, and
stop without a word, for which `strict` must charge ahead. This client sends the whole seed and each reply as it was
written, and says when it gives up.
"""

from pydantic import BaseModel, Field

from mindgames.core import InputError, Message, Reply
from mindgames.core.dialogue import tools_of
from mindgames.core.errors import validate
from mindgames.core.loop import Referee
from mindgames.environments.responses import NATIVE
from mindgames.server.protocols import Body, ending, refuse_no_verdict, row_texts
from mindgames.server.sessions import Session, give_up
from mindgames.server.settings import ServerSettings


class _Opening(BaseModel):
    seed: int | None = Field(ge=0, lt=10**20)  # None leaves it to the row


class _Turn(BaseModel):
    reply: str | None  # None gives up
    cut_off: bool = False
    is_last: bool = False  # the client gives up after it


def whole_seed(row: Body) -> int | None:
    """Our client's seed, not cut to 31 bits. A cut one would pass for a held-out seed, and get a held-out question."""
    return validate(_Opening, _asked(row), NATIVE).seed if NATIVE in row else None


def greeting(referee: Referee, row: Body) -> Body:
    known = row_texts(row)
    messages = [message for message in referee.prompt() if message["content"] not in known]
    return {NATIVE: {"messages": messages, "tools": tools_of(referee.game)}}


async def step(session: Session, body: Body, settings: ServerSettings) -> Body:
    referee, asked = session.referee, validate(_Turn, _asked(body), NATIVE)
    if referee.done:
        raise InputError("the game is over; call /reset")
    reward, error, messages = 0.0, None, list[Message]()
    if asked.reply is not None:
        turn = await session.judge(Reply(asked.reply, finish_reason="length" if asked.cut_off else None))
        refuse_no_verdict(referee, turn.unjudged)
        reward, error = turn.rewards[0], turn.error
        messages = turn.answers or ([] if referee.done else referee.prompt()[-1:])
    is_stopped = (asked.reply is None or asked.is_last) and not referee.done
    if is_stopped:
        before = referee.episode([""]).reward
        await give_up(referee)
        reward = round(reward + referee.episode([""]).reward - before, 9)
    results = referee.results()
    if settings.reward == "success":
        reward = referee.episode([""]).reward if referee.done and results["success"] else 0.0
    info = {"score": results["score"], "success": results["success"]} | ({"error": error} if error else {})
    ended = {"terminated": False, "truncated": True} if is_stopped else ending(referee)
    return {"messages": messages, "reward": reward, **ended, "info": info}


def _asked(body: Body) -> Body:
    if not isinstance(body.get(NATIVE), dict):
        raise InputError(f"{NATIVE} must be an object")
    return dict(body[NATIVE])
