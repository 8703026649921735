"""A recipe's other models, from its checks to its evaluations."""

import json
import os
from pathlib import Path

import pytest

from mindgames import InputError, read_episodes
from mindgames.policies.adapters import lies_on
from mindgames.runs.folder import TrainingFolder
from mindgames.training import pipeline
from mindgames.training.recipe import load_recipe
from tests.evaluation.endpoint import COST, Endpoint, completion
from tests.swift.harness import HANABI
from tests.training.running import MINDGAMES, PATIENCE, metrics, run

POOL = {"members": ["model", "past"], "snapshots": 3}


def adapter(folder, base, **config):
    Path(folder).mkdir()
    config = {"peft_type": "LORA", "r": 8, "base_model_name_or_path": base} | config
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    return str(folder)


def test_only_a_plain_adapter_of_the_same_model_shares_its_copy(tmp_path):
    cached = "/cache/models--Qwen--Qwen3-8B/snapshots/abc"
    assert lies_on("Qwen/Qwen3-8B", cached, 8) and lies_on(adapter(tmp_path / "a", cached), "Qwen/Qwen3-8B", 8)
    unlike = [{"r": 16}, {"use_dora": True}, {"modules_to_save": ["lm_head"]}, {"base": "Qwen/Qwen3-4B"}]
    for number, config in enumerate(unlike):
        assert not lies_on(adapter(tmp_path / str(number), **{"base": cached} | config), cached, 8)


def test_the_server_makes_room_for_adapters_or_for_copies(machine):
    machine(2)

    def planned(**changes):
        return pipeline.dry_run(load_recipe("hanabi", **{"gpus": "1+1"} | changes), "out")

    server, trainer = planned(pool=POOL | {"members": ["past", f"hf:{adapter('rival', 'Qwen/Qwen3-8B')}"]})
    assert server.variables["MINDGAMES_ADAPTER_SLOTS"] == "5" and server.flags["vllm_gpu_memory_utilization"] == 0.9
    assert json.loads(trainer.variables["MINDGAMES_POOL"]) == {"members": {"past": 1, "hf:rival": 1}, "snapshots": 3}
    for copies in ({"pool": POOL, "tuner": "full"}, {"seats": ["model", "hf:Qwen/Qwen3-4B"]}):
        assert planned(**copies)[0].flags["vllm_gpu_memory_utilization"] == 0.5
    assert planned(pool=POOL, gpus="2")[0].variables["MINDGAMES_ADAPTER_SLOTS"] == "4"
    assert planned(keep_checkpoints=7)[-1].flags["save_total_limit"] == 7


def test_a_variable_gives_a_pool_to_a_recipe_that_has_none(machine):
    machine(2)
    os.environ["MINDGAMES_POOL"] = '{"members": ["bot:expert"]}'
    for own, members in (({}, {"bot:expert": 1}), (POOL, {"model": 1, "past": 1})):
        *_, trainer = pipeline.dry_run(load_recipe("hanabi", gpus="1+1", pool=own), "out")
        assert json.loads(trainer.variables["MINDGAMES_POOL"])["members"] == members


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seats": "model,hf:./absent"}, "./absent: no such folder"),
        ({"pool": {"members": ["hf:."]}}, "holds no config.json"),
        ({"seats": "model,openai:gpt"}, "needs a key"),
        ({"seats": "model,openai:gpt", "api": {"api_key_env": "UNSET"}}, "is not set"),
        ({"api": {"max_cost": 1}}, "this run has none"),
        ({"seats": "model,mint:tinker://weights"}, "only --backend mint"),
        ({"evaluation": {"seats": ["model"]}}, "evaluation.seats: seats lists 1, but hanabi has 2"),
        ({"pool": {"members": ["bot:exprt"]}}, "did you mean 'bot:expert'"),
    ],
)
def test_a_seat_that_cannot_play_is_refused_before_anything_is_written(machine, changes, message):
    with pytest.raises(InputError, match=message):
        pipeline.train(load_recipe("hanabi", small=True, **changes), "out")
    assert not Path("out").exists()


def test_rows_for_evaluation_meet_the_pools_named_members(tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text('{"env_config": {"name": "hanabi"}}\n' * 2)
    recipe = load_recipe("hanabi", evaluation={"dataset": rows})
    assert [deal.seats for deal in recipe.held_out_deals()] == [(), ()]
    tables = [deal.seats for deal in recipe.replace(pool={"members": ["past", "bot:expert"]}).held_out_deals()]
    assert tables == [("model", "bot:expert"), ("bot:expert", "model")]


def test_a_resumed_run_may_raise_its_cap_and_not_change_its_pool(tmp_path):
    recipe, folder = load_recipe("hanabi", pool={"members": ["past", "openai:gpt"]}), TrainingFolder(tmp_path)
    with folder.claimed(recipe):
        folder.before.mkdir(parents=True)
    assert folder.stored_recipe().pool == recipe.pool
    folder.check(recipe.replace(api={"max_cost": 50, "price": [1, 2]}, keep_checkpoints=9))
    with pytest.raises(InputError, match="pool.draw was"):
        folder.check(recipe.replace(pool={"draw": "hardest"}))
    with pytest.raises(InputError, match="api.sampling.temperature was"):
        folder.check(recipe.replace(api={"sampling": {"temperature": 0}}))


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE)
@pytest.mark.parametrize("gpus", ["cpu", "cpu:1+2"])
@pytest.mark.matrix
def test_a_run_stops_at_its_cap_and_ends_once_it_is_raised(qwen, tmp_path, gpus):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    lora = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(qwen), lora).save_pretrained(tmp_path / "rival")
    members, out = ["hf:rival", "openai:partner"], tmp_path / "out"
    recipe = {"game": "hanabi", "options": HANABI.options | {"max_steps": 2}, "model": str(qwen), "gpus": gpus}
    recipe |= {"steps": 6, "group_size": 2, "groups_per_step": 4, "max_length": 200, "sampling": {"max_tokens": 6}}
    recipe |= {"pool": {"members": ["past", *members]}, "evaluation": {"episodes": 4}}

    with Endpoint(lambda request: completion("play 0")) as endpoint:
        (tmp_path / "run.yaml").write_text(json.dumps(recipe | {"api": {"base_url": endpoint.url}}))
        train = [*MINDGAMES, "train", "run.yaml", "--out", out, "--max-cost"]
        assert "Traceback" not in run([*train, 1.5 * COST], tmp_path, status=1)  # in the evaluation before
        output = run([*train, 8.5 * COST], tmp_path, status=1)
        assert "raise --max-cost" in output and "Traceback" not in output
        assert 0 < TrainingFolder(out).step() == len(metrics(out)) < 6
        run([*train, 1], tmp_path)

    assert [line["step"] for line in metrics(out)] == [1, 2, 3, 4, 5, 6]
    bills = [json.loads(line)["cost"] for line in (out / "bills.jsonl").read_text().splitlines()]
    assert sum(bills) == pytest.approx(len(endpoint.bodies) * COST)
    assert sorted(path.name for path in (out / "eval").iterdir()) == ["after", "before"]
    for stage in ("before", "after"):
        episodes = read_episodes(out / "eval" / stage)
        others = sorted((each.policies[1 - each.model_seats[0]], *each.model_seats) for each in episodes)
        assert others == [(member, seat) for member in members for seat in (0, 1)]
