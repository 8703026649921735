"""What can be checked before any weights load. A refusal names the setting as its user spells it, and a value."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, Game, InputError, Message, play
from mindgames.core.deal import some_kinds
from mindgames.core.dialogue import tools_of
from mindgames.core.errors import require, unknown
from mindgames.core.files import read_jsonl
from mindgames.core.lifetime import has_resources, run_alone
from mindgames.core.registry import SERVERS, library_of
from mindgames.core.scaffolds import Scaffolds, first_prompt, with_note
from mindgames.datasets.files import MAX_ROW_CHARS
from mindgames.datasets.rows import is_conversation, kinds_to_start
from mindgames.policies.bot import BotPolicy
from mindgames.policies.folders import is_a_path
from mindgames.policies.tool_forms import in_plain_form
from mindgames.runs.recipe import THINKING_TOKENS, Recipe
from mindgames.runtime.layout import driver_cuda, installed_gpus
from mindgames.swift.flags import meaning
from mindgames.training.ms_swift.commands import Command
from mindgames.training.ms_swift.memory import ZERO_STAGES, tensor_parallel_sizes
from mindgames.training.ms_swift.other_gpus import planned_size

_GAMES_OF_A_KIND = 4
_PROMPTS_COUNTED = 32
_MARKUP_TOKENS = 6  # what a chat template puts around each message, and before the reply
_WORD = re.compile(r"[^\w\s]?[^\W\d]+|\d{1,3}|[^\w\s]+")  # tokenizers cut text at least here
_SHORTEST_THOUGHT = 2048
_SOME_NOTE = "Slot 2 is not a 5; keep slot 4. "


@dataclass(frozen=True)
class ModelFacts:
    """What a model's small files say. None is unknown, and skips the checks that need it."""

    heads: int | None = None
    kv_heads: int | None = None
    context: int | None = None
    tokenizer_file: Path | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    templated: str | None = None  # the model's name, if its chat template can be read

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, if its file is here, for counting tokens."""
        if not (self.tokenizer_file and self.tokenizer_file.is_file() and find_spec("tokenizers")):
            return None
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.tokenizer_file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def text_tokens(self, text: str) -> int:
        """Without a tokenizer, a word is a token."""
        return len(self.tokenizer.encode(text) if self.tokenizer else _WORD.findall(text))

    def tokens(self, prompt: list[Message]) -> int:
        # The small model has one token for the rules with their markup, so the markup is spelt out where it is known.
        if self.tokenizer and self.tokenizer.token_to_id("<|im_start|>") is not None:
            chat = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in prompt)
            return self.text_tokens(f"{chat}<|im_start|>assistant\n")
        markup = _MARKUP_TOKENS * (len(prompt) + 1) if self.tokenizer else 0
        return sum(self.text_tokens(message["content"]) for message in prompt) + markup


def model_facts(model: str, *, offline: bool = False, revision: str | None = None, uses_hf: bool = True) -> ModelFacts:
    """With `offline`, a Hub model is known only if it is in the cache, unless the plan is for other GPUs.

    One from ModelScope is never known.
    """
    folder = Path(model).expanduser()
    if is_local := folder.is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"{model} holds no config.json; name a whole model, and not an adapter or a run's folder")
    elif uses_hf and is_a_path(model) and not offline:  # a dry run may be meant for another machine
        raise InputError(f"model {model}: no such folder")
    elif uses_hf and not is_a_path(model) and (snapshot := _snapshot(model, revision, offline)):
        folder = snapshot
    else:
        return ModelFacts()
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError:
        raise InputError(f"{folder / 'config.json'} is not JSON") from None
    text = config.get("text_config") or config
    heads, kv_heads, context = map(text.get, ("num_attention_heads", "num_key_value_heads", "max_position_embeddings"))
    templated = not (offline or is_local) or (folder / "tokenizer_config.json").is_file()
    return ModelFacts(heads, kv_heads, context, folder / "tokenizer.json", config, model if templated else None)


def _snapshot(model: str, revision: str | None, offline: bool) -> Path | None:
    if offline and find_spec("huggingface_hub") is None:
        return None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if offline:
            cached = try_to_load_from_cache(model, "config.json", revision=revision)
            if isinstance(cached, str) or not planned_size():
                return Path(cached).parent if isinstance(cached, str) else None
        snapshot = Path(hf_hub_download(model, "config.json", revision=revision)).parent
    except errors.GatedRepoError:
        raise InputError(f"model {model} is gated; accept its terms on the Hub and set HF_TOKEN") from None
    except (errors.HFValidationError, errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        raise InputError(
            f"model {model} is not a folder, and the Hub did not give its config.json ({type(error).__name__});"
            " check the name, the network and HF_TOKEN"
        ) from None
    with suppress(errors.EntryNotFoundError):  # an older kind of tokenizer, which only transformers can load
        hf_hub_download(model, "tokenizer.json", revision=revision)
    return snapshot


def check_gpus(devices: Sequence[str], setting: str, advice: str) -> None:
    if len(set(devices)) < len(devices):
        raise InputError(f"CUDA_VISIBLE_DEVICES names a GPU twice; use {','.join(dict.fromkeys(devices))}")
    installed = installed_gpus()
    if absent := [name for name in devices if not installed or (name.isdigit() and name not in installed)]:
        found = f"GPU {','.join(installed)}" if installed else "none"
        raise InputError(f"{setting} needs GPU {','.join(absent)}, but nvidia-smi finds {found}; {advice}")
    needs_13 = find_spec("torch") and any("-cu13" in each for each in requires("torch") or ())
    if needs_13 and (cuda := driver_cuda()) and cuda < 13:
        raise InputError(f"this torch needs CUDA 13, but the driver runs CUDA {cuda}; install driver 580 or newer")


def check_batch(batch: int, group: int, ranks: int, setting: str, per_group: bool) -> None:
    """`setting` counts groups if `per_group`, and otherwise episodes."""
    if batch % group == 0 and batch % ranks == 0:
        return
    working = next(size for size in range(batch, batch + group * ranks + 1) if size % group == size % ranks == 0)
    divisor = f"groups of {group}" if batch % group else f"equal shares for {ranks} trainer processes"
    value = working // group if per_group else working
    raise InputError(f"a step's {batch} episodes do not divide into {divisor}; set {setting}={value}")


def check_tensor_parallel(facts: ModelFacts, size: int, gpus: int, setting: str) -> None:
    sizes = tensor_parallel_sizes(gpus, facts.heads or 0, facts.kv_heads or 0)
    if size in sizes:
        return
    working = max(each for each in sizes if each < size)
    heads = f"the model's {facts.heads} attention heads and {facts.kv_heads or facts.heads} key-value heads"
    what = f"the {gpus} GPU{'s' * (gpus > 1)} that vLLM has" if gpus % size else heads
    raise InputError(f"tensor parallelism of {size} does not divide {what}; set {setting}={working}")


def without_servers(deals: Sequence[Deal]) -> list[Deal]:
    """The deals that a dry run can play, since it neither contacts nor starts a server."""
    here = (deal for deal in deals if library_of(deal.game) not in SERVERS)
    return [replace(deal, options=deal.options | {"mcp": None}) if deal.game == "qa" else deal for deal in here]


def longest_prompt(facts: ModelFacts, deals: Sequence[Deal], offline: bool = False) -> int | None:
    """The most tokens in a prompt of a few games played by bots.

    Without a tokenizer only conversations are counted, since they can outgrow any default, and a word is a token.
    `offline` leaves out the games on a server.
    """
    here = without_servers(deals) if offline else deals
    kinds = [deal for deal in kinds_to_start(here) if facts.tokenizer or is_conversation(deal.make())]
    prompts = sorted(_prompts(kinds), key=characters)
    return max(map(facts.tokens, prompts[-_PROMPTS_COUNTED:]), default=None)


def characters(prompt: list[Message]) -> int:
    return sum(len(message["content"]) for message in prompt)


def _prompts(kinds: Sequence[Deal]) -> Iterator[list[Message]]:
    for deal in kinds:
        yield as_counted(first_prompt(game := deal.make()), game)
    for game, episode in (played for deal in some_kinds(kinds) for played in bot_games(deal)):
        yield from (as_counted(turns[-1].messages, game) for turns in episode.conversations)


def bot_games(deal: Deal) -> Iterator[tuple[Game, Episode]]:
    """A few games played by a bot, or none where play would wait, cost money or lack a bot."""
    for seed in range(_GAMES_OF_A_KIND):
        game = replace(deal, seed=seed).make()
        has_moves = not has_resources(game) and game.legal_moves()  # or it may know them only once it has started
        bot = "expert" if "expert" in game.bots else "random" if has_moves else None
        if bot and not (game.blocking or game.paid):
            yield game, run_alone(play(game, BotPolicy(bot)))


def as_counted(messages: list[Message], game: Game) -> list[Message]:
    """The prompt with tools and calls as text, and with a full note: a bot writes none, but a model's must fit."""
    limit, tools = Scaffolds.of(game.options).notes, tools_of(game)
    messages = in_plain_form(messages, tools) if tools else messages
    return with_note(messages, (_SOME_NOTE * limit)[:limit]) if limit else messages


def check_lengths(longest: int | None, recipe: Recipe, context: int | None, spell: Callable[[str], str] = str) -> None:
    prompt, reply = recipe.max_length, recipe.max_tokens
    if longest and context and longest >= context:
        raise InputError(f"a prompt has {longest} tokens and the context holds {context}; use a smaller game or style")
    if longest and longest > prompt:
        roomy = f"{spell('max_length')}={2 ** longest.bit_length()}"
        raise InputError(f"a prompt has {longest} tokens, past the limit of {prompt}; set {roomy}")
    if context and (longest or 1) + reply > context:
        raise InputError(
            f"a prompt{f' of {longest} tokens' if longest else ''} and a reply of {reply} do not fit the context of"
            f" {context}; set {spell('sampling.max_tokens')}={context - (longest or context // 2)} or less"
        )


def check_sft_rows(path: Path) -> None:
    rows = 0
    for number, row in read_jsonl(path, MAX_ROW_CHARS):
        messages = row.get("messages")
        whole = isinstance(messages, list) and messages and all(isinstance(m, dict) and "role" in m for m in messages)
        if not (whole and row["messages"][-1]["role"] == "assistant"):
            raise InputError(f"{path}, line {number}: an SFT row has `messages` that end with the assistant's reply")
        rows += 1
    if not rows:
        raise InputError(f"{path}: no rows to warm-start from")


def check_deepspeed(config: str | None, dry_run: bool) -> None:
    if config and config not in ZERO_STAGES and not Path(config).is_file():
        raise InputError(f"{unknown('DeepSpeed setting', config, ZERO_STAGES)} (or name a JSON file)")
    if config and not dry_run:
        require("deepspeed", "serve")


def check_plugins(command: Command) -> None:
    for plugin in command.flags.get("external_plugins", []):
        if not Path(plugin).expanduser().is_file():
            raise InputError(f"external plugin {plugin}: no such file")


def advice(recipe: Recipe, episodes: int, setting: str, reply_setting: str) -> Iterator[str]:
    """Warnings about settings that work, but poorly. `setting` counts the `episodes` of a step."""
    if episodes == recipe.group_size:
        yield (
            "warning: each step plays a single deal, so its gradient is noisy, and nothing at all if that group is"
            f" tied; 8 deals or more learn better, with {setting}"
        )
    if meaning(recipe.swift.get("save_only_model")):
        yield "warning: with --save_only_model a checkpoint holds no optimiser, so the run cannot resume as it was"
    for sampling in (recipe.sampling, recipe.evaluation_sampling):
        if sampling.thinking and (limit := sampling.max_tokens or 0) < _SHORTEST_THOUGHT:
            yield f"warning: {limit} tokens will cut most thoughts off; set {reply_setting}={THINKING_TOKENS}"
            return
