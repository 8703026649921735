"""ms-swift's flags for environments become a recipe's keys, in our commands and launchers."""

import json
import shlex

import pytest

from mindgames.core import InputError
from mindgames.core.splits import Part
from mindgames.runs.folder import TrainingFolder
from mindgames.runtime.ports import free_port
from mindgames.swift.gym import Gym
from mindgames.training.ms_swift import model_check
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.checks import check_flags
from mindgames.training.ms_swift.servers import Servers
from mindgames.training.recipe import Sources, resolve
from mindgames.training.variables import from_flags
from tests.launchers.described import described
from tests.launchers.test_launchers import ROLLOUT, TRAIN, launch  # noqa: F401
from tests.training.running import PLUGINS

pytest.importorskip("swift.rollout.gym_env")  # now, since `machine` empties the environment

ECHO = str(PLUGINS / "echo_env.py")
GYM = f"--external_plugins {ECHO} --multi_turn_scheduler gym_scheduler --gym_env echo --use_gym_env true --max_turns 3"
SERVER = Gym(gym_env="echo", use_gym_env=True, multi_turn_scheduler="gym_scheduler", max_turns=3)
OTHER = "--multi_turn_scheduler math_tip_trick"


@pytest.fixture(autouse=True)
def _offline(machine, monkeypatch):
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def rows(*configs, **columns):
    with open("rows.jsonl", "w") as file:
        for config in configs:
            print(
                json.dumps({"messages": [{"role": "user", "content": "Hi"}], "env_config": config} | columns), file=file
            )
    return "rows.jsonl"


def sources(words, source=None, **changes):
    return Sources.of(source, {"gpus": "1", **changes}, from_flags(shlex.split(words)))


def checked(words, source=None, offline=True, **changes):
    recipe = resolve(sources(words, source, **changes), offline=offline)
    check_flags(SwiftBackend(recipe, TrainingFolder(PLUGINS / "unused")))
    return recipe


def played(recipe):
    return [(deal.game, deal.seed, deal.make().options.max_steps) for deal in recipe.deals()]


def test_the_flags_spell_the_recipe_of_the_named_environment():
    spelt = checked(f"--external_plugins {ECHO}", "swift:echo", options={"max_steps": 3})
    assert checked(GYM) == spelt
    assert (spelt.game, spelt.model, spelt.swift.keys() & Gym.model_fields) == ("swift:echo", "Qwen/Qwen3-8B", set())
    assert checked(f"{GYM} --external_plugins plugins/mindgames_plugin.py {ECHO}").options["plugin"] == [ECHO]
    assert resolve(Sources("stored", spelt.model_dump()), offline=True) == spelt
    assert "options.max_steps" in sources(GYM).typed  # or a resume would keep its old value in silence


def test_a_rows_name_wins_and_needs_no_flag():
    dataset = rows({"seed": 4}, {"name": "loud", "seed": 5}, {"name": "chat"})
    assert played(checked(GYM, dataset=dataset, evaluation={"episodes": 0}, keep_best=0)) == [
        ("swift:echo", 4, 3),
        ("swift:loud", 5, 3),
        ("swift:chat", None, 3),
    ]
    recipe = checked(f"--external_plugins {ECHO}", dataset=rows({"name": "loud"}))
    assert played(recipe) == [("swift:loud", None, 100)]


@pytest.mark.parametrize(("count", "different"), [(4, 4), (25, 10)])
def test_a_count_samples_or_repeats_the_rows(count, different):
    seeds = [
        deal.seed for deal in checked(f"{GYM} --dataset {rows(*({'seed': n} for n in range(10)))}#{count}").deals()
    ]
    assert (len(seeds), len(set(seeds))) == (count, different)


def test_questions_that_a_count_repeats_are_still_held_out():
    recipe = checked(GYM, dataset=rows(*({"level": n} for n in range(10))) + "#1024")
    trained, held_out = ({str(deal.options) for deal in each} for each in (recipe.deals(), recipe.held_out_deals()))
    assert recipe.rows_of(Part.HELD_OUT) and not trained & held_out


def test_the_openenv_scheduler_plays_its_rows_server_by_text():
    config = {"name": "openenv", "base_url": "http://127.0.0.1:9", "reset_kwargs": {"a": 1}, "system_message": "Play"}
    (deal,) = checked("--multi_turn_scheduler openenv_scheduler --max_turns 2", dataset=rows(config)).deals()
    assert deal.game == "openenv:http://127.0.0.1:9"
    assert deal.options == {"actions": "text", "max_steps": 2, "config": {"a": 1}, "system_prompt": "Play"}


@pytest.mark.parametrize(
    ("words", "source", "configs", "advice"),
    [
        (GYM, "tetris", (), "max_steps"),
        ("--gym_env echo", "tetris", (), "name no game"),
        (GYM, "swift:loud", (), "this run plays swift:loud"),
        ("--gym_env ecko --external_plugins " + ECHO, None, (), "did you mean 'echo'"),
        ("--gym_env echo --max_turns many", None, (), "max_turns"),
        (f"{GYM} --use_gym_env false", None, (), "nothing would pay"),
        (f"{GYM} --dataset owner/rows#10", None, (), "only `swift rlhf` loads others"),
        ("--multi_turn_scheduler gym_scheduler", None, (), "add --gym_env"),
        ("--multi_turn_scheduler gym_scheduler", None, ({"name": "echo"}, {}), "add --gym_env"),
        ("--multi_turn_scheduler openenv_scheduler", None, ({"base_url": "a"}, {"base_url": "b"}), "the same base_url"),
        (OTHER, "tetris", (), "write its rules as an Env"),
        (f"{OTHER} --use_gym_env true", None, ({"name": "openenv"},), "write its rules as an Env"),
        (f"{OTHER} --reward_funcs format --external_plugins {ECHO}", "swift:echo", (), "write its rules as an Env"),
        ("--beta 0", None, ({"name": "tetriss"},), "did you mean 'tetris'"),
    ],
)
def test_what_cannot_be_played_is_refused(words, source, configs, advice):
    with pytest.raises(InputError, match=advice):
        checked(words, source, **{"dataset": rows(*configs)} if configs else {})


def test_a_row_whose_images_or_tools_would_be_lost_is_refused():
    with pytest.raises(InputError, match="line 1: the row's images would not reach the model"):
        checked(GYM, dataset=rows({}, images=["a.png"]))


@pytest.mark.parametrize("words", [f"{OTHER} --max_turns 3", "--multi_turn_scheduler gym_scheduler"])
def test_a_reward_of_ones_own_keeps_ms_swifts_schedulers(words):
    recipe = checked(f"{words} --reward_funcs format", dataset=rows({"name": "math_env"}))
    assert (recipe.deals(), recipe.swift["multi_turn_scheduler"]) == ([], words.split()[1])


def test_the_launchers_take_the_flags(launch):  # noqa: F811
    (server,) = launch(ROLLOUT, *shlex.split(GYM))
    assert server.items() >= {"gym_env": "echo", "max_turns": "3", "multi_turn_scheduler": "gym_scheduler"}.items()
    assert launch(ROLLOUT, GYM_ENV="echo", EXTERNAL_PLUGINS=ECHO)[0]["gym_env"] == "echo"
    assert "did you mean 'echo'" in launch(ROLLOUT, *shlex.split(GYM), "--gym_env", "ecko", status=1)
    assert "write its rules as an Env" in launch(ROLLOUT, *OTHER.split(), status=1)
    for dataset in ({}, {"DATASET": rows({"seed": 1}) + "#16"}):
        (trainer,) = launch(TRAIN, *shlex.split(GYM), **dataset)
        assert trainer["dataset"].endswith("grpo/dataset.jsonl") and "reward_funcs" not in trainer


def test_a_trainer_learns_the_flags_from_its_server():
    with described(gym=SERVER, gpus=[]) as port:
        words, dataset = f"--external_plugins {ECHO} --vllm_server_host 127.0.0.1 --vllm_server_port {port}", rows({})
        assert played(checked(words, offline=False, dataset=dataset)) == [("swift:echo", None, 3)]
        with pytest.raises(InputError, match="has --max_turns 3, and the trainer 5"):
            checked(f"{words} --max_turns 5", offline=False, dataset=dataset)

        # As if the server had come up only after the recipe was made.
        for source, advice in (("swift:echo", "give this side the same flag"), ("tetris", "is not for tetris")):
            run = SwiftBackend(checked(words, source), TrainingFolder(PLUGINS / "unused"))
            (servers := Servers(run.recipe.swift, print)).look()
            with pytest.raises(InputError, match=advice):
                servers.check_against(run.recipe, run.layout, thinking_is_typed=False)


def test_a_trainer_waits_for_the_server_that_alone_knows_its_rows():
    words = f"--vllm_server_host 127.0.0.1 --vllm_server_port {free_port()} --vllm_server_timeout 0"
    with pytest.raises(Exception, match="no rollout server answered"):
        checked(words, offline=False, dataset=rows({}))
    assert checked(f"{words} {GYM}", offline=False, dataset=rows({})).game == "swift:echo"
