"""The rollout server's side: each request is one whole episode."""

import asyncio
import os
import secrets
import sys
import traceback
import uuid
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

from swift.infer_engine import protocol
from swift.rollout.multi_turn import MultiTurnScheduler
from swift.utils import get_logger

from mindgames.core import MODEL_SEAT, Deal, Episode, InputError, Policy, Reply, Request, Roster, Seat, training_seed
from mindgames.core.deal import POOL_SEAT
from mindgames.core.registry import library_of
from mindgames.policies.batch import turn_seed
from mindgames.policies.renderer import Prompt, Renderer
from mindgames.rl.budget import SeatLost
from mindgames.rl.guests import Guests
from mindgames.rl.packed import to_bytes, unpacked
from mindgames.runtime import pulse
from mindgames.runtime.waiting import all_or_none
from mindgames.swift.adapters import FrozenAdapters
from mindgames.swift.flags import listed
from mindgames.swift.guests import GuestSettings
from mindgames.swift.gym import Gym
from mindgames.swift.open_games import OpenGames
from mindgames.swift.rendering import engine_renderer

logger = get_logger()
_BESIDE = ThreadPoolExecutor(max_workers=1)  # the tokenizer lets the event loop run while it works in another thread


class ServerPolicy(Policy):
    """A frozen seat's chance comes from its turn, so it plays a deal the same way at every step."""

    def __init__(
        self, scheduler: "GameScheduler", renderer: Renderer, config: Any, adapter: Any, name: str = MODEL_SEAT
    ) -> None:
        self._engine, self._games = scheduler.infer_engine, scheduler.open_games
        self._renderer, self._config, self._adapter, self.name = renderer, config, adapter, name

    async def reply(self, request: Request) -> Reply:
        prompt = await asyncio.get_running_loop().run_in_executor(_BESIDE, self._renderer.prompt, request)
        if self.name != MODEL_SEAT:
            return await self.complete(prompt, turn_seed(request))
        version = self._games.version
        return replace(await self.complete(prompt), policy_version=version)

    async def complete(self, prompt: Prompt, seed: int | str | None = None) -> Reply:
        from mindgames.swift.vllm_turns import read_output, sampling_params  # a trainer loads this file without vLLM

        # Data-parallel copies start from one seed, and would give a group's episodes the same replies.
        if seed is None and self._engine.engine.vllm_config.parallel_config.data_parallel_size > 1:
            seed = secrets.randbits(48)
        params = sampling_params(self._engine, self._config, prompt, seed)
        stream = self._engine._add_request({"input_ids": prompt.ids}, params, uuid.uuid4().hex, self._adapter)
        outputs = [output async for output in stream]
        return read_output(self._renderer, prompt, outputs[-1])


class GameScheduler(MultiTurnScheduler):
    """Plays the row in `data_dict`, and answers with the episode's JSON in `rollout_infos["episode"]`.

    It travels as one string, since FastAPI would otherwise visit each of a million token ids in Python. The plugin's
    own trainer plays through `open_games` instead, and gets bytes.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._renderer = lru_cache(maxsize=4)(partial(engine_renderer, self.infer_engine, sys.argv))
        self._hosted: tuple[str, Guests, FrozenAdapters] | None = None
        self._gym = Gym(gym_env=kwargs.get("gym_env"), use_gym_env=kwargs.get("use_gym_env"), max_turns=self.max_turns)
        self._watching: asyncio.Task[None] | None = None

    @cached_property
    def open_games(self) -> OpenGames:
        return OpenGames(self.infer_engine.engine, lambda *asked: _or_error(self._play_for_trainer(*asked)))

    async def async_infer(self, infer_requests: list[Any], request_config: Any, use_tqdm: Any = None) -> list[Any]:
        """After Ctrl-C, ms-swift's own method would end the process as soon as one episode had closed."""
        return await all_or_none(self.run(_request(each), request_config) for each in infer_requests)

    async def manage(self, method: str, *args: Any) -> tuple[Any]:
        """Call a method of `OpenGames` for `Relay`. The answer is a tuple, since ms-swift gives None for a failure."""
        self._watching = self._watching or asyncio.create_task(self._end_with_the_engine())
        return (await getattr(self.open_games, method)(*args),)

    async def _end_with_the_engine(self) -> None:
        """ms-swift's server would outlive its engine, and a trainer's next sync would wait for ever."""
        await self.open_games.until_the_engine_dies()
        logger.error("vLLM's engine has died, so the server ends")
        os._exit(1)

    async def run(self, infer_request: Any, request_config: Any, **kwargs: Any) -> Any:
        row = {"messages": infer_request.messages, **infer_request.data_dict}
        infos = await _or_error(self._play_for_any_client(row, request_config))
        if not infos:
            response = await self.infer_engine.infer_async(infer_request, request_config, **kwargs)
            pulse.beat()
            return protocol.RolloutOutput(response=response, rollout_infos={"total_reward": 0.0, "num_turns": 1})
        choice = protocol.ChatCompletionResponseChoice(0, protocol.ChatMessage("assistant", ""), "stop")
        response = protocol.ChatCompletionResponse(self.infer_engine.model_name, [choice], protocol.UsageInfo(0, 0, 0))
        return protocol.RolloutOutput(response=response, rollout_infos=infos)

    async def _play_for_any_client(self, row: dict[str, Any], request_config: Any) -> dict[str, Any]:
        """The episode's record, or nothing for a row that is not a game, which gets one plain completion."""
        if not (deal := self._gym.deal(row, self._gym.environment([row], has_plugins=False))):
            return {}
        if isinstance(episode := await self._play(deal, row, request_config), SeatLost):
            return {"lost": str(episode)}
        record = unpacked(episode).to_json()
        return {"episode": record, "total_reward": episode.own.reward, "num_turns": len(episode.turns)}

    async def _play_for_trainer(self, row: dict[str, Any], request_config: Any) -> dict[str, Any]:
        """A row with `prompt_ids` asks for one reply, by which the trainer checks the sync."""
        if "prompt_ids" in row:
            reply = await (await self._learner(row, request_config)).complete(Prompt(row["prompt_ids"]))
            assert reply.tokens
            return {"ids": list(reply.tokens.reply), "logprobs": list(reply.tokens.logprobs)}
        if not (deal := self._gym.deal(row, None)):
            raise InputError("the row names no game")
        episode = await self._play(deal, row, request_config)
        return {"lost": str(episode)} if isinstance(episode, SeatLost) else {"packed": to_bytes(episode)}

    async def _learner(self, row: dict[str, Any], request_config: Any) -> ServerPolicy:
        renderer = self._renderer(row.get("max_prompt_tokens"), tuple(request_config.stop or ()), row.get("thinking"))
        return ServerPolicy(self, renderer, request_config, await self.infer_engine._get_grpo_lora_request_async())

    async def _play(self, deal: Deal, row: dict[str, Any], request_config: Any) -> Episode | SeatLost:
        deal = _with_plugins_here(deal)
        if deal.seed is None:
            deal = replace(deal, seed=training_seed(secrets.randbits(48), 0, 0))
        policy = await self._learner(row, request_config)
        if "guests" in row or deal.guests or POOL_SEAT in deal.seats or deal.make().paid:
            return await (await self._guests(row, request_config)).attempt(deal, policy, row.get("repeat", 0))
        async with Roster() as roster:
            return await roster.play(deal, policy, row.get("repeat", 0))

    async def _guests(self, row: dict[str, Any], request_config: Any) -> Guests:
        """The guests of the trainer that asks. They stay loaded until another trainer does."""
        if "guests" not in row:
            raise InputError("only the plugin's own trainer can seat a pool or another model, or pay a judge")
        engine, settings, earlier = self.infer_engine, GuestSettings.model_validate_json(row["guests"]), self._hosted
        if not self._hosted or self._hosted[0] != settings.run:
            self._hosted = settings.run, settings.roster(), FrozenAdapters(settings.run)
        _, guests, adapters = self._hosted
        renderer = self._renderer(row.get("max_prompt_tokens"), settings.sampling.stop, None)

        def host(seat: Seat) -> Policy | None:
            if not (engine.enable_lora and settings.shares(seat, engine.max_lora_rank)):
                return None
            return ServerPolicy(self, renderer, settings.config(request_config), adapters.request(seat.name), seat)

        guests.host, unused = host, adapters.release(guests.keep_past(settings.past))
        if earlier and earlier[1] is not guests:
            unused += earlier[2].release()
            await earlier[1].close()
        for adapter in unused:
            await engine.engine.remove_lora(adapter)
        return guests


async def _or_error(answer: Awaitable[dict[str, Any]]) -> dict[str, Any]:
    try:
        return await answer
    except Exception as error:
        # Raised from here, it would reach the trainer as a bare HTTP 500.
        logger.error(trace := getattr(error, "traceback", "") or traceback.format_exc())
        return {"error": f"{type(error).__name__}: {error}", "traceback": trace}


def with_games(stock: Any) -> type:
    """One of ms-swift's schedulers, which answers as it always has, unless the plugin's own trainer asks.

    A trainer that lacks the plugin would take our answer for an empty reply.
    """

    class WithGames(stock):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.manage = GameScheduler(*args, **kwargs).manage

    return WithGames


def _request(given: Any) -> Any:
    return protocol.RolloutInferRequest(**given) if isinstance(given, dict) else given


def _with_plugins_here(deal: Deal) -> Deal:
    """A trainer names its own copies of the files. On another machine the server's --external_plugins stand in."""
    if library_of(deal.game) != "swift":
        return deal
    here = [file for file in listed(deal.options.get("plugin")) if os.path.isfile(os.path.expanduser(file))]
    return replace(deal, options=deal.options | {"plugin": here})
