import asyncio
from itertools import islice

import pytest

from mindgames.core import Deal, InputError, Sampling, is_training_seed, make, make_policy, play

pytestmark = pytest.mark.slow

TETRIS = Deal("tetris", options={"box_type": 2, "style": "terse", "max_steps": 40})
DEALS = [TETRIS, Deal("hanabi", options={"variant": "mini"}), Deal("arithmetic", options={"style": "terse"})]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from mindgames.training.small.model import build_small_model

    return build_small_model(DEALS, tmp_path_factory.mktemp("model"), layers=2)


@pytest.fixture(scope="module")
def tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("text", ["", " two  spaces \r\n\ttab", "俄罗斯方块 🎆 é\x00", "a , b 's .", "Ġdown down"])
def test_any_text_survives_encoding(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_fixed_rules_are_one_token_and_each_word_another(tokenizer):
    from mindgames.policies.chat import render

    rules = make("hanabi", variant="mini").prompt()
    assert rules[0]["content"] in tokenizer.decode(tokenizer.encode(render(tokenizer, rules))[:1])
    board = TETRIS.make().prompt()
    assert len(tokenizer.encode(render(tokenizer, board))) == len(board[1]["content"].split()) + 2


def test_ms_swift_reads_the_prompts_that_an_evaluation_reads(folder, tokenizer):
    from swift import get_processor, get_template

    from mindgames.policies.chat import render

    processor = get_processor(str(folder), model_type="llama")
    template = get_template(processor, template_type="chatml")
    for deal in DEALS:
        messages = deal.make().prompt()
        assert template.encode({"messages": messages})["input_ids"] == tokenizer.encode(render(tokenizer, messages))


def test_a_held_out_seed_in_the_rows_is_never_learnt_from():
    from mindgames.training.small.model import endless_deals

    seeds = {deal.seed for deal in islice(endless_deals([Deal("tetris", seed=3)], 0, -1), 50)}
    assert len(seeds) == 50
    assert all(map(is_training_seed, seeds))


def test_what_the_letters_learnt_stays_in_the_saved_embeddings(folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from mindgames.training.small.spelling import learning_letters

    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    embed, ids = model.get_input_embeddings(), torch.arange(len(tokenizer))[None]
    before = embed(ids)
    with learning_letters(model, tokenizer) as (letters,):
        letters.data[1:].normal_()
        learnt = embed(ids)
    torch.testing.assert_close(embed(ids), learnt)
    assert not learnt.allclose(before)


def test_a_width_that_vllm_could_not_serve_is_refused(tmp_path):
    from mindgames.training.small.model import build_small_model

    with pytest.raises(InputError, match="multiple of 32"):
        build_small_model(DEALS, tmp_path, width=48)


@pytest.mark.parametrize("quick", [False, True])
def test_the_warm_start_beats_blind_play(folder, tmp_path, quick):
    from mindgames.runs.sections import WarmStart
    from mindgames.training.small.warm_start import warm_start

    steps = []
    settings = WarmStart(episodes=400, steps=200, batch_size=32, learning_rate=3e-3)
    warm_start(folder, [TETRIS], tmp_path, settings, quick=quick, on_step=lambda step, loss: steps.append(step))
    policy = make_policy(f"hf:{tmp_path}", Sampling(max_tokens=12))

    async def run():
        return await asyncio.gather(*(play(make("tetris", seed, **TETRIS.options), policy) for seed in range(200)))

    assert steps == list(range(1, 201))
    assert sum(episode.success for episode in asyncio.run(run())) > 80  # blind play wins about 52 of these
