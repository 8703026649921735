"""What each of NeMo Gym's requests does to a game. Bodies come in and go out as JSON data."""

import secrets
from typing import Any

from pydantic import BaseModel

from mindgames.core import Game, InputError, PolicyError, Reply, game_class, make, training_seed
from mindgames.core.dialogue import tools_of
from mindgames.core.errors import validate
from mindgames.core.lifetime import at_the_start
from mindgames.core.loop import Referee
from mindgames.core.scaffolds import Scaffolds, scaffold_options
from mindgames.datasets.nemo_gym import refuse_notes
from mindgames.datasets.rows import deal_from_row, with_typed_only
from mindgames.environments.responses import PARAMS
from mindgames.environments.rows import env_config, read_seed
from mindgames.games.tetris import Tetris
from mindgames.games.tetris.replies import read_action
from mindgames.games.tetris.tools import MAX_CALLS, step_result
from mindgames.games.tetris.view import LEGEND
from mindgames.server.sessions import Session
from mindgames.server.settings import ServerSettings

Body = dict[str, Any]

_OUT_OF_TOKENS = ("max_output_tokens", "max_tokens", "length")
_MAX_UNPLAYED = 3
_REMINDER = f"{LEGEND}. Reply as in <answer>left down</answer> or <action>Left</action><action>Down</action>."


def deal_game(row: Body, settings: ServerSettings, seed: int | None = None, *, counts_calls: bool = False) -> Game:
    """The row's game, or that of `seed` if given. NeMo Gym's agents keep the conversation and count the calls."""
    config = {"name": settings.game, **env_config(row)}
    deal = deal_from_row({**row, "env_config": config})
    if deal is None or deal.game != settings.game:
        raise InputError(f"the row asks for {str(config['name'])[:80]!r}, but this server plays {settings.game}")
    if seed is None:
        seed = training_seed(secrets.randbits(64), 0, 0) if deal.seed is None else deal.seed
    options = with_typed_only(deal, settings.options).options | settings.options
    if deal.game == "tetris":
        options["tool_calls"] = (options.get("tool_calls") or MAX_CALLS) if counts_calls else None
    if "conversation" in scaffold_options(game_class(deal.game).options_class):
        options.pop("conversation", None)
    game = make(deal.game, seed, **options)
    if game.seats != 1:
        raise InputError(f"NeMo Gym plays one seat, but {deal.game} has {game.seats}")
    refuse_tools(game)
    return game


def check_game(settings: ServerSettings) -> None:
    """A wrong game or option fails now, not at the first request. A program that was named may bring tools."""
    game = deal_game({}, settings)
    if any(settings.options.get(name) for name in game.options.typed_only):
        at_the_start(game, refuse_tools)


def refuse_tools(game: Game) -> None:
    if tools_of(game) and not isinstance(game, Tetris):
        advice = "play it with `mindgames eval` or `mindgames train`"
        raise InputError(f"{game.name} has tools, and this server gives NeMo Gym only that of tetris; {advice}")


def with_tool(game: Game) -> Tetris:
    if not isinstance(game, Tetris):
        raise InputError(f"only tetris has a tool; play {game.name} through /reset, with gymnasium_agent")
    return game


def check_scaffolds(game: Game, row: Body) -> None:
    """Refuse notes or a system prompt that the model would not get: with the tool, the agent prompts from the row."""
    refuse_notes(game)
    text = Scaffolds.of(game.options).system_prompt
    if text and not any(text in given for given in row_texts(row)):
        raise InputError(
            "with the tool the model reads only the row's messages; give system_prompt to `mindgames data`"
        )


def row_texts(row: Body) -> list[str]:
    params = row.get(PARAMS)
    given = params.get("input") if isinstance(params, dict) else None
    contents = [item.get("content") for item in given if isinstance(item, dict)] if isinstance(given, list) else []
    return [content for content in contents if isinstance(content, str)]


async def tool_step(session: Session, names: Any) -> Body:
    game = with_tool(session.referee.game)
    if not isinstance(names, list):
        raise InputError('actions must be a list, such as ["Left", "Down"]')
    actions = []
    for name in names:
        if (action := read_action(name)) is None:
            raise InputError(f"unknown action {str(name)[:80]!r}; use Left, Right or Down. No action was made")
        actions.append(action)
    since = len(game.history)
    if actions and not game.done:
        await session.judge(Reply(" ".join(actions[: game.max_steps - game.steps])))
    return step_result(game, since)


async def verify(session: Session | None, row: Body, settings: ServerSettings) -> Body:
    if session is None:
        return _unscored("unknown, expired or failed session")
    if not _was_dealt_from(row, session, settings):
        return _unscored("the session was dealt from another row")
    results = session.referee.results()
    reward = results["score"]
    if settings.reward == "success" and not results["success"]:
        reward = 0.0
    elif settings.reward == "strict" and not session.referee.done:
        reward = min(reward, (await session.given_up()).score)
    return {"reward": reward, "success": results["success"]}


def _was_dealt_from(row: Body, session: Session, settings: ServerSettings) -> bool:
    """The agent posts any tool name that a model invents, so a model could call `seed_session` for an easier board."""
    game, seed = session.referee.game, read_seed(env_config(row).get("seed", row.get("seed")))
    if seed not in (None, game.seed):
        return False
    is_whole_row = PARAMS in row  # an agent sends one. A bare request says nothing of the options
    if is_whole_row and session.form != "native" and (session.is_restart or (seed is None and session.is_second)):
        return False  # an agent opens one session for a row, so the model began again, or chose this deal
    return not (is_whole_row and isinstance(game, Tetris)) or deal_game(row, settings).options == game.options


def _unscored(reason: str) -> Body:
    """A masked verdict. The protocol needs a reward, and the mask keeps this 0 out of NeMo Gym's figures."""
    return {"reward": 0.0, "success": False, "mask_sample": True, "failure_reason": reason}


def reset(referee: Referee, row: Body) -> Body:
    """The first observation brings the rules too, unless the row's own messages hold them."""
    known = row_texts(row)
    rules = [message["content"] for message in referee.prompt()[:-1] if message["content"] not in known]
    return {"observation": "\n\n".join([*rules, _observation(referee)]), "info": {"supports_explicit_close": True}}


class _Part(BaseModel):
    type: str = "output_text"
    text: str | None = None


class _Item(BaseModel):
    type: str = "message"
    role: str | None = "assistant"
    phase: str | None = None
    status: str | None = None
    content: list[_Part] | str | None = None

    @property
    def is_answer(self) -> bool:
        return (self.type, self.role) == ("message", "assistant") and self.phase != "commentary"

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(part.text or "" for part in self.content or () if part.type == "output_text")


class _Response(BaseModel):
    output: list[_Item]
    status: str | None = None
    error: Any = None
    incomplete_details: dict[str, Any] | None = None

    @property
    def ending(self) -> str:
        """`completed`, `length`, or the name of an abnormal end."""
        if self.error or self.status not in (None, "completed", "incomplete"):
            return "error" if self.error else str(self.status)
        if reason := (self.incomplete_details or {}).get("reason"):
            return "length" if reason in _OUT_OF_TOKENS else str(reason)
        statuses = (self.status, *(item.status for item in self.output if item.is_answer))
        return next((status for status in statuses if status not in (None, "completed")), None) or "completed"


class _Step(BaseModel):
    response: _Response


async def gymnasium_step(session: Session, response: Any, settings: ServerSettings) -> Body:
    referee, game = session.referee, session.referee.game
    if referee.done:
        raise InputError("the game is over; call /reset")
    parsed = validate(_Step, {"response": response}, "/step").response
    since = len(game.history) if isinstance(game, Tetris) else 0
    reward, error = await _play(session, parsed)
    refuse_no_verdict(referee, error)
    total = round(sum(each.rewards[0] for each in referee.turns), 9)
    results = referee.results()
    info: Body = {"total_reward": total, "score": results["score"], "success": results["success"]}
    if isinstance(game, Tetris):
        actions = [outcome.action.title() for outcome in game.history[since:]]
        info |= {"actions": actions, "num_actions_applied": len(actions)}
    if error:
        info["error"] = error
    if settings.reward == "success":
        reward = total if referee.done and results["success"] else 0.0
    elif settings.reward == "strict" and referee.turns:
        # The agent sums the steps, and may stop after any without a word. So the sum stands at a game given up until
        # the game is over, and its last step settles the difference.
        due = total if referee.done else min(total, (await session.given_up()).reward)
        reward, session.paid = round(due - session.paid, 9), due
    seen = _observation(referee) if isinstance(game, Tetris) or not referee.done else None
    return {"observation": seen, "reward": reward, **ending(referee), "info": info}


def ending(referee: Referee) -> Body:
    terminated = referee.game.done and not referee.game.truncated
    return {"terminated": terminated, "truncated": referee.done and not terminated}


def refuse_no_verdict(referee: Referee, cause: str | None) -> None:
    if referee.gave_no_verdict:
        raise PolicyError(f"the game could judge none of its replies, so there is no reward: {cause}")


async def _play(session: Session, response: _Response) -> tuple[float, str | None]:
    """A reply that ended abnormally is its server's failure and no move: the same turn is put again, at no cost."""
    if response.ending in ("completed", "length"):
        session.unplayed = 0
        text = "\n".join(item.text for item in response.output if item.is_answer)
        turn = await session.judge(Reply(text, finish_reason="length" if response.ending == "length" else None))
        return turn.rewards[0], turn.error or turn.unjudged
    session.unplayed += 1
    error = f"the reply ended abnormally ({response.ending[:80]}) and was not played"
    if session.unplayed >= _MAX_UNPLAYED:  # or the agent would use up its turns, and report a reward that nobody earned
        raise PolicyError(f"{error}, {session.unplayed} times in a row")
    return 0.0, error


def _observation(referee: Referee) -> str:
    if referee.turns and (answers := referee.turns[-1].answers):  # a conversation's
        return "\n\n".join(message["content"] for message in answers)
    view, game = referee.prompt()[-1]["content"], referee.game
    return f"{view}\n\n{_REMINDER}" if isinstance(game, Tetris) and game.options.style == "full" else view
