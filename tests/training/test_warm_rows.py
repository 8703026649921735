"""A warm start that would teach replies which the recipe forbids is refused before any training."""

import json
import re
from pathlib import Path

import pytest

from mindgames.core import Deal, InputError, tool_call
from mindgames.datasets.files import write_rows
from mindgames.datasets.sft import as_prompted, expert_episodes, sft_rows
from mindgames.runs.folder import TrainingFolder
from mindgames.runtime.supervisor import RunFailed
from mindgames.training import pipeline
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.preflight import model_facts
from mindgames.training.recipe import load_recipe
from mindgames.training.warm_rows import check_warm_rows
from tests.datasets.test_sft_rows import desk

MOVE = "<answer>left</answer>"  # 7 tokens
THOUGHT = f"<think>Hmm.</think>{MOVE}"


@pytest.fixture
def recipe(machine, tmp_path):
    """Of a model whose tokens are words and runs of punctuation, warm-started on these replies or by the expert."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text("{}")
    words = Tokenizer(models.WordLevel({"?": 0}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(model / "tokenizer.json"))

    def of(*replies, game="tetris", shown=None, **changes):
        prompt = next(expert_episodes([Deal(game, 0, shown or {})])).turns[0].messages
        if replies:
            write_rows("rows.jsonl", ({"messages": [*prompt, {"role": "assistant", "content": r}]} for r in replies))
        warm = {"steps": 1, "source": "rows.jsonl" if replies else "expert"}
        return load_recipe(game, model=str(model), gpus="cpu", warm_start=warm).replace(**changes)

    return of


@pytest.mark.parametrize(
    ("replies", "changes", "refusal"),
    [
        ([THOUGHT, MOVE], {}, "50% of the rows of rows.jsonl hold reasoning.*--drop-reasoning.*thinking=true"),
        (["Hmm.</think>" + MOVE], {}, "hold reasoning"),
        ([MOVE], {"sampling": {"thinking": True}}, "hold no reasoning.*thinking=false"),
        ([], {"sampling": {"thinking": True}}, "100% of the expert's turns hold no reasoning"),
        ([MOVE], {"sampling": {"max_tokens": 6}}, "set sampling.max_tokens to 7"),
        (["left"], {"sampling": {"max_tokens": 1}}, "set sampling.max_tokens to 2"),
        ([], {"sampling": {"max_tokens": 6}}, "the expert's turns have replies longer"),
        ([f"So:\n{MOVE}"], {"sampling": {"stop": ["\n"]}}, "sampling.stop"),
        ([f"{MOVE}<note>a</note>"], {"shown": {"notes": True}}, "notes=true"),
        ([MOVE], {"shown": {"system_prompt": "word " * 5000}, "sampling": {"max_tokens": 9}}, "set max_length"),
    ],
)
def test_rows_that_cannot_fit_are_refused_with_the_cure(recipe, replies, changes, refusal):
    with pytest.raises(InputError, match=f"the warm start does not fit the recipe: .*{refusal}"):
        pipeline.train(recipe(*replies, **changes), "out", show=False)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("replies", "changes", "warning"),
    [
        ([MOVE], {"sampling": {"max_tokens": 7, "stop": ["</answer>"]}}, None),
        ([f"<think>\n\n</think>\n\n{MOVE}"], {}, None),
        ([THOUGHT], {"sampling": {"thinking": True}}, None),
        ([f"{MOVE}<note>a</note>"], {"shown": {"notes": True}, "options": {"notes": True}}, None),
        (["<think>Hmm.</think><answer>1</answer>"], {"game": "arithmetic"}, None),
        ([THOUGHT] + [MOVE] * 19, {}, "5% of the rows of rows.jsonl hold reasoning"),
        (["Paris."], {}, "name no move"),
    ],
)
def test_rows_that_fit_pass_and_a_few_that_do_not_draw_a_warning(recipe, capsys, replies, changes, warning):
    pipeline.dry_run(recipe(*replies, **changes), "out")
    warned = re.findall("warning: in the warm start.*", capsys.readouterr().err)
    assert [warning in line for line in warned] == [True] * bool(warning)


def test_every_reply_of_a_conversation_counts_with_its_calls(recipe):
    write_rows("calls.jsonl", sft_rows([desk(tool_call("echo", text="word " * 30), "bye")]))
    asked = recipe(sampling={"max_tokens": 30}).replace(warm_start={"source": "calls.jsonl"})
    with pytest.raises(InputError, match="50% of the rows of calls.jsonl have replies longer"):
        pipeline.dry_run(asked, "out")


def test_a_folder_that_has_its_warm_start_goes_on(recipe):
    folder = TrainingFolder(Path("out"))
    asked = recipe(THOUGHT)
    with folder.claimed(SwiftBackend(asked, folder).recipe):
        folder.warm_start.mkdir()
    assert pipeline.dry_run(asked, "out")


@pytest.mark.slow
@pytest.mark.matrix
def test_the_small_models_rows_are_counted_as_soon_as_it_has_a_tokenizer(machine):
    reply = {"role": "assistant", "content": "left" * 20}  # one word, which it must spell out
    Path("rows.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "?"}, reply]}))
    asked = load_recipe("addition", small=True, warm_start={"source": "rows.jsonl"})
    with pytest.raises(RunFailed, match=r"set sampling\.max_tokens to 81"):
        pipeline.train(asked, "out", show=False)
    assert not (Path("out/base").exists() or Path("out/warm_start").exists())


@pytest.mark.slow
def test_the_small_model_with_the_longest_replies_fits_its_own_recipe(tmp_path):
    from mindgames.training.small.model import build_small_model

    recipe, warnings = load_recipe("small-chat"), []
    build_small_model(recipe.deals(), tmp_path, **recipe.small_model.model_dump(exclude={"quick_start"}))
    check_warm_rows(recipe, recipe.deals(), model_facts(str(tmp_path)).tokenizer, warnings.append)
    assert not warnings


def test_rows_from_a_file_get_the_runs_system_prompt_once():
    plain, coached = ([Deal("tetris", 0, options)] for options in ({}, {"system_prompt": "Be brief."}))
    without, expected = (list(sft_rows(expert_episodes(deals))) for deals in (plain, coached))
    assert list(as_prompted(without, coached)) == list(as_prompted(expected, coached)) == expected
    assert list(as_prompted(without, plain + coached)) == without != expected
