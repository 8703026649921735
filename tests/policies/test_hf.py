import asyncio
import json
import shutil

import pytest

from mindgames import make
from mindgames.core import Deal, Ending, InputError, Sampling, make_policy, play

pytestmark = pytest.mark.slow

OPTIONS = {"style": "terse", "max_steps": 16}
SAMPLING = Sampling(max_tokens=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from mindgames.training.small.model import build_small_model

    return build_small_model([Deal("tetris", options=OPTIONS)], tmp_path_factory.mktemp("model"), width=32, layers=1)


def replies(policy, seeds, repeat=0):
    async def run():
        return await asyncio.gather(*(play(make("tetris", seed, **OPTIONS), policy, repeat=repeat) for seed in seeds))

    return [[turn.reply.text for turn in episode.turns] for episode in asyncio.run(run())]


def test_an_episode_repeats_in_any_batch_and_its_repeats_differ(folder):
    policy = make_policy(f"hf:{folder}", SAMPLING)
    assert replies(policy, range(6))[4:] == replies(policy, [4, 5]) != replies(policy, [4, 5], repeat=1)


def test_an_adapter_plays_as_its_merged_model(folder, tmp_path):
    from peft import LoraConfig, get_peft_model

    base = make_policy(f"hf:{folder}", SAMPLING)
    untouched = replies(base, range(4))
    tuned = get_peft_model(base.model, LoraConfig(target_modules="all-linear", init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    base.model = tuned.merge_and_unload()
    assert replies(make_policy(f"hf:{tmp_path}", SAMPLING), range(4)) == replies(base, range(4)) != untouched


def test_a_prompt_past_the_context_ends_only_its_own_episode(folder, tmp_path):
    short = shutil.copytree(folder, tmp_path / "short") / "config.json"
    short.write_text(json.dumps(json.loads(short.read_text()) | {"max_position_embeddings": 200}))
    policy = make_policy(f"hf:{short.parent}", SAMPLING)

    async def run():
        return await asyncio.gather(play(make("hanabi"), policy), play(make("tetris", **OPTIONS), policy))

    assert [episode.ending for episode in asyncio.run(run())] == [Ending.CONTEXT, Ending.STEP_LIMIT]


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        make_policy(f"hf:{tmp_path}/missing")
    with pytest.raises(InputError, match="holds no config.json"):
        make_policy(f"hf:{tmp_path}")


def with_template(folder, opening="", ending=""):
    policy = make_policy(f"hf:{folder}", SAMPLING)
    policy.tokenizer.chat_template = opening + policy.tokenizer.chat_template + ending
    return policy


@pytest.mark.parametrize(
    "way", ["{{ raise_exception('System role not supported') }}", "{% set messages = messages[1:] %}"]
)
def test_the_user_says_the_rules_where_a_template_has_no_system_role(folder, way):
    from mindgames.policies.template import Template

    policy = with_template(folder, opening="{% if messages[0]['role'] == 'system' %}" + way + "{% endif %}")
    for game in ("hanabi", "tetris", "arithmetic"):
        rules, view = messages = make(game).prompt()
        assert f"user\n{rules['content']}\n\n{view['content']}" in Template(policy.tokenizer).text(messages)
    assert replies(policy, [0])[0]


def test_a_template_that_refuses_everything_is_named(folder):
    with pytest.raises(InputError, match="chat template refuses this game's messages: never"):
        replies(with_template(folder, opening="{{ raise_exception('never') }}"), [0])


def test_a_reply_begins_inside_the_thought_that_the_template_opened(folder):
    policy = with_template(folder, ending="<think>")
    policy.tokenizer.add_tokens("<think>")
    policy.model.resize_token_embeddings(len(policy.tokenizer))
    assert all(text.startswith("<think>") for text in replies(policy, [0])[0])
