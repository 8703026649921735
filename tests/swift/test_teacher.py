"""On-policy distillation in the real trainer. test_merged.py has its case of merged conversations."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest

from mindgames import InputError, read_episodes
from mindgames.rl.samples import spans_of
from tests.rl.chains import separate
from tests.swift import harness
from tests.swift.harness import PLAIN_SGD, build, change, flags_for, launch, metrics, plugins
from tests.swift.test_stock_flags import TIED, UNEVEN, train_both

pytestmark = pytest.mark.slow

TETRIS = replace(harness.TETRIS, options=harness.TETRIS.options | {"max_steps": 4})


def another(model, folder, seed=0):
    """Other weights, and a vocabulary that is padded further."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    loaded = AutoModelForCausalLM.from_pretrained(model)
    loaded.resize_token_embeddings(loaded.config.vocab_size + 200, mean_resizing=False)
    for weight in loaded.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    loaded.save_pretrained(shutil.copytree(model, folder, dirs_exist_ok=True))
    return folder


def taught_by(teacher):
    return {"teacher_model": teacher, "teacher_model_type": "llama"}


@pytest.fixture(scope="module")
def teacher(player, tmp_path_factory):
    return another(player, tmp_path_factory.mktemp("teacher"))


@pytest.fixture
def replayed(recorded, monkeypatch):
    monkeypatch.setenv("RECORDED", str(recorded))
    return {"external_plugins": plugins("replay_first_batch"), **PLAIN_SGD}


@pytest.mark.parametrize(
    "flags",
    [{}, {"teacher_kl_coef": 0.3, "loss_type": "grpo", "num_iterations": 2, "max_steps": 2, "learning_rate": 0.1}],
    ids=["one step", "two iterations"],
)
def test_the_update_and_the_divergence_are_stock_ms_swifts(player, teacher, tmp_path, monkeypatch, flags):
    import torch

    draws, flags = [[*UNEVEN[:2], TIED, TIED]], flags | taught_by(teacher)
    (found, our_log), (expected, stock_log) = train_both(player, tmp_path, monkeypatch, draws, budget=60, **flags)
    assert expected.norm() > 0.01 and stock_log["teacher_kl"] > 0.01
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    assert our_log["teacher_kl"] == pytest.approx(stock_log["teacher_kl"], rel=1e-4)
    assert {line["teacher_kl"] for line in metrics(tmp_path / "ours")} == {our_log["teacher_kl"]}


def test_with_no_weight_on_the_game_every_turn_learns_from_the_teacher_alone(
    player, teacher, recorded, replayed, tmp_path
):
    import torch
    from transformers import AutoModelForCausalLM

    flags = flags_for(player, tmp_path, [TETRIS], **replayed, **taught_by(teacher), reward_weights=0)
    trainer, loads = build(flags | {"offload_teacher_model": True}, token_budget=300), []
    loaded = trainer.load_teacher_model_context

    @contextmanager
    def counted():
        with loaded():
            yield loads.append(1)

    trainer.load_teacher_model_context = counted
    trainer.train()
    assert len(trainer._update.passes) > len(loads) == 1

    student, frozen = map(AutoModelForCausalLM.from_pretrained, (player, teacher))
    terms = []
    for tokens in (turn.reply.tokens for episode in read_episodes(recorded) for turn in separate(episode).turns):
        ids = torch.tensor([tokens.prompt + tokens.reply])
        logits = (each(ids).logits[0, len(tokens.prompt) - 1 : -1] / 1.5 for each in (student, frozen))
        own, theirs = (each.log_softmax(-1)[range(len(each)), tokens.reply] for each in logits)
        terms.append((theirs - own).detach() * own)
    torch.cat(terms).mean().backward()
    expected = torch.cat([weight.grad.flatten() for _, weight in sorted(student.named_parameters())])
    assert expected.norm() > 0.01
    torch.testing.assert_close(change(player, tmp_path / "checkpoint-1"), expected, atol=1e-5, rtol=1e-3)


def test_an_adapter_learns_from_its_own_base_or_from_another_adapter(player, replayed, tmp_path):
    import torch
    from safetensors.torch import load_file

    def train(name, **more):
        flags = flags_for(player, tmp_path / name, [TETRIS], **replayed, tuner_type="lora", **more)
        (trainer := build(flags)).train()
        return trainer, load_file(tmp_path / name / "checkpoint-1" / "adapter_model.safetensors")

    _, start = train("warm", **taught_by(player), lora_alpha=256)
    warm = tmp_path / "warm" / "checkpoint-1"
    more = {"adapters": warm, "reward_weights": 0}
    own, found = train("own", **taught_by(player), **more)
    copy, expected = train("copy", **taught_by(shutil.copytree(player, tmp_path / "base")), **more)
    assert own.teacher_model is None and copy.teacher_model is not None
    assert max((found[name] - start[name]).abs().max() for name in start) > 1e-3
    torch.testing.assert_close(found, expected)
    train("itself", **taught_by(player), teacher_adapters=warm, **more)
    assert metrics(tmp_path / "itself")[0]["teacher_kl"] < 1e-8 < 1e-3 < metrics(tmp_path / "own")[0]["teacher_kl"]


def test_a_student_may_sample_padding_that_the_teacher_lacks(player, teacher, tmp_path):
    (trainer := build(flags_for(teacher, tmp_path, [TETRIS], **taught_by(player), temperature=9))).train()
    samples = trainer._batch.samples
    assert max(sample.ids.max() for sample in samples) >= trainer.teacher_model.config.vocab_size
    assert metrics(tmp_path)[0]["grad_norm"] > 0
    assert {span.stands_for for span in spans_of(samples)} == {1}, "nothing is thinned out"


def test_a_resume_needs_the_same_teacher(player, tmp_path):
    flags = flags_for(player, tmp_path, [TETRIS], **taught_by(another(player, tmp_path / "teacher")))
    build(flags).train()
    build(flags | {"max_steps": 2}).train(str(tmp_path / "checkpoint-1"))
    another(player, tmp_path / "teacher", seed=1)
    with pytest.raises(InputError, match="the teacher's weights have changed"):
        build(flags | {"max_steps": 3}).train(str(tmp_path / "checkpoint-2"))


def test_ms_swifts_own_command_refuses_what_would_be_wrong_or_idle(player, teacher, tmp_path):
    other = shutil.copytree(teacher, tmp_path / "other")
    (other / "tokenizer.json").write_text((other / "tokenizer.json").read_text().replace('"!":', '"!?!":'))
    for flags, message in [
        (taught_by(other), "another tokenizer: '!' is id 0 to the student, and no token"),
        (taught_by(teacher) | {"teacher_deepspeed": "zero3"}, "--teacher_deepspeed"),
        (taught_by(player) | {"tuner_type": "lora", "offload_teacher_model": True}, "the student's own base"),
        ({"teacher_kl_coef": 1}, "--teacher_kl_coef 1.0 was given, but it has no effect"),
    ]:
        with pytest.raises(InputError, match=message):
            build(flags_for(player, tmp_path, [TETRIS], **flags)).train()


def test_a_teacher_that_ms_swift_does_not_know_by_name_gets_its_type(teacher):
    from mindgames.swift.identify import model_flags

    assert model_flags(["--teacher_model", str(teacher)]) == ["--teacher_model_type", "llama"]


@pytest.mark.matrix
@pytest.mark.parametrize(("zero", "tuner"), [(None, "lora"), ("zero2", "full"), ("zero3", "lora")])
def test_two_ranks_in_bfloat16_beside_a_server_learn_as_one_rank_does(qwen, server, tmp_path, zero, tuner):
    """The first step has the same games. The later ones are overlapped."""
    flags = harness.AS_ON_A_GPU | {"teacher_model": another(qwen, tmp_path / qwen.name), "reward_weights": 0}
    flags |= {"tuner_type": tuner, "temperature": 1, "learning_rate": 2e-3, "max_grad_norm": 0}
    (trainer := build(flags_for(qwen, tmp_path / "one", [TETRIS], **flags))).train()
    episodes = tmp_path / "episodes.jsonl"
    episodes.write_text("".join(f"{each.to_json()}\n" for group in trainer._batch.groups for each in group))

    flags |= server | {"vllm_server_group_port": harness.free_port(), "ddp_backend": "gloo", "deepspeed": zero}
    flags |= {"external_plugins": plugins("replay_first_batch"), "async_generate": True, "max_steps": 3}
    flags = flags_for(qwen, tmp_path / "two", [TETRIS], "server", **flags)
    launch(flags, {"token_budget": 300}, NPROC_PER_NODE="2", RECORDED=str(episodes))
    (alone,), lines = metrics(tmp_path / "one"), metrics(tmp_path / "two")
    assert lines[0]["teacher_kl"] == pytest.approx(alone["teacher_kl"], rel=0.02)
    assert lines[0]["grad_norm"] == pytest.approx(alone["grad_norm"], rel=0.02)
    assert [line["teacher_kl"] > 0 for line in lines] == [True] * 3
    assert max(line["logprob_gap"] for line in lines) < 0.05
