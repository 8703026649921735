"""Each setting of learning, from a recipe to the weights; and a flag that is not in force stops the trainer."""

import json
import os
import shutil
from itertools import pairwise
from unittest import mock

import pytest

from mindgames import InputError
from mindgames.datasets.files import write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import as_keys, merge
from mindgames.runs.origin import Origin
from mindgames.runs.recipe import Recipe, read_yaml
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.packaged import RECIPES
from mindgames.training.rates import rate_at
from tests.swift.harness import MODEL_FLAGS, TETRIS, build, flags_for, metrics

pytestmark = pytest.mark.slow

SGD = {"optim": "sgd", "max_grad_norm": 0, "weight_decay": 0}
SHORT_GAMES = TETRIS.options | {"max_steps": 6}


def trained(player, out, **changes):
    """The recipe's own command, run in this process. Returns it, and the weights before and after each step."""
    import torch
    from transformers import TrainerCallback

    usual = {"game": "tetris", "options": SHORT_GAMES, "model": str(player), "gpus": "cpu", "tuner": "full"}
    usual |= {"steps": 3, "group_size": 4, "groups_per_step": 3, "learning_rate": 1e-3, "swift": MODEL_FLAGS}
    usual |= {"sampling": {"max_tokens": 8, "temperature": 1.5}, "evaluation": {"episodes": 0}}
    run, weights = SwiftBackend(Recipe(**as_keys(merge(usual, changes))), TrainingFolder(out)), []
    write_rows(run.folder.dataset, map(row_from_deal, run.deals))
    (command,) = run.grpo_commands()

    class Watch(TrainerCallback):
        def on_step_end(self, *_, model, **others):
            weights.append(torch.cat([each.detach().flatten() for each in model.parameters() if each.requires_grad]))

        on_train_begin = on_step_end

    with mock.patch.dict(os.environ, {k: v for k, v in command.variables.items() if k.startswith("MINDGAMES_")}):
        trainer = build(command.flags)
    trainer.add_callback(Watch())
    trainer.train(trainer.args.resume_from_checkpoint)
    return run.recipe, weights


def rates_used(out, weights):
    """Plain SGD moves the weights by the rate times the gradient."""
    moves = [(after - before).norm().item() for before, after in pairwise(weights)]
    return [move / line["grad_norm"] for move, line in zip(moves, metrics(out)[-len(moves) :], strict=True)]


@pytest.mark.parametrize(
    ("schedule", "warmup", "shares"),
    [
        ("constant", {}, [1, 1, 1, 1]),
        ("constant", {"warmup_steps": 2}, [0, 0.5, 1, 1]),
        ("constant", {"warmup_ratio": 0.5}, [0, 0.5, 1, 1]),
        ("linear", {}, [1, 0.75, 0.5, 0.25]),
        ("linear", {"warmup_steps": 2}, [0, 0.5, 1, 0.5]),
        ("cosine", {"warmup_steps": 1}, [0, 1, 0.75, 0.25]),
    ],
)
def test_the_rate_that_moves_the_weights_is_the_one_asked_for_and_logged(player, tmp_path, schedule, warmup, shares):
    recipe, weights = trained(player, tmp_path, steps=4, learning_rate=0.01, schedule=schedule, swift=SGD | warmup)
    expected = pytest.approx([0.01 * share for share in shares], rel=0.01)
    assert rates_used(tmp_path, weights) == expected
    assert [line["learning_rate"] for line in metrics(tmp_path)] == expected
    assert [rate_at(recipe, step) for step in (1, 2, 3, 4)] == expected
    history = json.loads((tmp_path / "checkpoints/checkpoint-4/trainer_state.json").read_text())["log_history"]
    assert [line["learning_rate"] for line in history] == expected


@pytest.mark.parametrize(
    "file", [file for file in RECIPES.glob("*.yaml") if "warmup" in file.read_text()], ids=lambda file: file.stem
)
def test_a_packaged_recipe_warms_up(player, tmp_path, file):
    packaged = read_yaml(file)
    own = {"schedule": packaged.get("schedule", "constant"), "warmup_steps": packaged["warmup_steps"], "swift": SGD}
    _, weights = trained(player, tmp_path, steps=2, learning_rate=0.1, **own)
    assert rates_used(tmp_path, weights) == pytest.approx([0, 0.1 / packaged["warmup_steps"]], rel=0.01)


def test_more_steps_go_on_at_the_rate_that_is_announced_and_save_as_asked(player, tmp_path, capsys):
    settings = {"learning_rate": 0.01, "schedule": "linear", "swift": SGD, "keep_checkpoints": 9}
    recipe, _ = trained(player, tmp_path / "run", steps=2, **settings)
    folder = TrainingFolder(tmp_path / "run")
    folder.recipe.write_text(recipe.to_yaml())
    Origin(kind="swift").write(folder.path)
    with mock.patch("mindgames.training.ms_swift.model_check._ask"):
        SwiftBackend(recipe.replace(steps=5), folder).check(dry_run=True)
    assert "was 0.005 at step 2, and will be 0.006 at step 3" in capsys.readouterr().err
    _, weights = trained(player, folder.path, steps=5, save_every=1, **settings)
    assert rates_used(folder.path, weights) == pytest.approx([0.006, 0.004, 0.002], rel=0.01)
    assert sorted(path.name[-1] for path in folder.checkpoints.glob("checkpoint-*")) == list("2345")


def test_clipping_bounds_a_step_and_decay_shrinks_the_weights(player, tmp_path):
    _, (start, clipped) = trained(player, tmp_path / "a", steps=1, learning_rate=1, swift=SGD | {"max_grad_norm": 0.01})
    assert (clipped - start).norm().item() == pytest.approx(0.01, rel=0.01)
    (_, (_, plain)), (_, (_, decayed)) = (
        trained(player, tmp_path / str(decay), steps=1, swift={"weight_decay": decay}) for decay in (0, 100)
    )
    assert ((plain - decayed) / start).nanmedian().item() == pytest.approx(0.1, rel=0.01)


CLIPPED = {"learning_rate": 1e-2, "swift": {"num_iterations": 3}}
PULLED = {"beta": 1.0, "swift": {"ref_model_sync_steps": 1}}
BY_TURN, LORA = {"trainer": {"credit": "turn"}}, {"tuner": "lora"}


@pytest.fixture(scope="module")
def baseline(player, tmp_path_factory):
    known = {}

    def weights(setting):
        if (key := json.dumps(setting)) not in known:
            known[key] = trained(player, tmp_path_factory.mktemp("baseline"), **setting)[1][-1]
        return known[key]

    return weights


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        *(({}, each) for each in ({"seed": 1}, {"beta": 1.0}, {"group_size": 6}, {"groups_per_step": 2})),
        *(({}, {"sampling": each}) for each in ({"temperature": 1}, {"top_p": 0.9}, {"top_k": 3}, {"max_tokens": 2})),
        *(({}, {"swift": {name: 0.5}}) for name in ("adam_beta1", "adam_beta2", "adam_epsilon")),
        ({}, {"swift": {"scale_rewards": "none"}}),
        ({}, {"swift": {"advantage_estimator": "rloo"}}),
        ({}, {"swift": {"loss_type": "grpo"}}),
        ({}, {"swift": {"top_entropy_quantile": 0.2}}),
        ({"sampling": {"max_tokens": 2}, "options": {"max_steps": 30}}, {"swift": {"overlong_filter": True}}),
        ({"group_size": 2, "sampling": {"temperature": 0.5}}, {"swift": {"dynamic_sample": True}}),
        ({}, BY_TURN),
        (BY_TURN, {"trainer": {"discount": 0.5}}),
        ({"learning_rate": 1e-2}, CLIPPED),
        (CLIPPED, {"swift": {"epsilon": 0.01}}),
        (CLIPPED, {"swift": {"epsilon_high": 0.01}}),
        (PULLED, {"swift": {"sync_ref_model": True}}),
        (merge(PULLED, {"swift": {"sync_ref_model": True}}), {"swift": {"ref_model_mixup_alpha": 1.0}}),
        (LORA, {"lora_rank": 4}),
        (LORA, {"swift": {"lora_alpha": 4}}),
    ],
    ids=json.dumps,
)
def test_a_setting_changes_what_is_learnt(player, tmp_path, baseline, setting, change):
    assert not trained(player, tmp_path, **merge(setting, change))[1][-1].equal(baseline(setting))


def test_with_no_change_the_same_is_learnt(player, tmp_path, baseline):
    assert trained(player, tmp_path)[1][-1].equal(baseline({}))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"sleep_level": 1}, "--sleep_level 1 was given, but 0 is in force"),
        ({"max_new_tokens": 3}, "--max_completion_length 8 was given, but 3 is in force"),
        ({"optim": "sgd", "adam_beta1": 0.5}, "--adam_beta1 0.5 was given, but it has no effect"),
        ({"tuner_type": "lora", "beta": 0.1, "sync_ref_model": True}, "--sync_ref_model True was given, but False"),
    ],
)
def test_a_flag_that_is_not_in_force_stops_the_trainer_before_a_step(player, tmp_path, flags, said):
    with pytest.raises(InputError, match=said):
        build(flags_for(player, tmp_path, [TETRIS], **flags)).train()
    assert metrics(tmp_path) == []


def test_the_comparison_would_have_found_the_lost_warmup(player, tmp_path, monkeypatch):
    monkeypatch.setattr("mindgames.swift.mends._warm_up", lambda parsed, args: None)
    with pytest.raises(InputError, match="--warmup_steps 10.0 was given, but 0 is in force"):
        build(flags_for(player, tmp_path, [TETRIS], warmup_steps=10)).train()


def test_what_a_checkpoint_overrides_is_found_too(player, tmp_path):
    flags = flags_for(player, tmp_path, [TETRIS], tuner_type="lora")
    build(flags).train()

    def resume(step, **changes):
        checkpoint = tmp_path / f"checkpoint-{step}"
        build(flags | {"resume_from_checkpoint": checkpoint, "max_steps": step + 1} | changes).train(str(checkpoint))

    with pytest.raises(InputError, match="--learning_rate 0.5 was given, but 0.001 .*--lora_alpha 4.0 was given"):
        resume(1, learning_rate=0.5, lora_alpha=4)


def test_the_kl_term_of_a_warm_adapter_pulls_toward_the_warm_start(player, tmp_path):
    from safetensors.torch import load_file

    flags = flags_for(player, tmp_path / "warm", [TETRIS], tuner_type="lora", learning_rate=1e-2)
    build(flags).train()
    warm = shutil.move(tmp_path / "warm/checkpoint-1", tmp_path / "adapter")
    kls = {}
    for name, reference in (("warm", warm), ("base", None)):
        more = {"adapters": warm, "ref_adapters": reference, "beta": 0.1, "logging_steps": 1, "max_steps": 2}
        (trainer := build(flags_for(player, tmp_path / name, [TETRIS], tuner_type="lora", **more))).train()
        kls[name] = [line["kl"] for line in trainer.state.log_history[:2]]
    assert kls["warm"][0] == pytest.approx(0, abs=1e-7) and kls["warm"][1] > 1e-5 and kls["base"][0] > 1e-3
    saved = load_file(tmp_path / "warm/checkpoint-2/adapter_model.safetensors")
    assert saved.keys() == load_file(warm / "adapter_model.safetensors").keys()
