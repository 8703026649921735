import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames.cli import compare
from mindgames.cli import eval as eval_command
from mindgames.core import InputError, read_episodes
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.summary import read_summary
from mindgames.launchers import evaluations
from tests.cli.commands import alone
from tests.evaluation.endpoint import Endpoint, completion, error

RACE = f"{Path(__file__).with_name('race.py')}:Race"
KEY = "sk-or-v1-0123456789abcdef"
OUT = Path("out")


@pytest.fixture(autouse=True)
def empty_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})


def evaluate(line, *more, game=RACE):
    words = [*filter(None, [game]), "--out", "out", *line.split(), *more]
    return CliRunner().invoke(alone(eval_command), words, catch_exceptions=False).stdout


def test_a_score_stands_beside_its_baselines_and_compares():
    printed = evaluate("--policy bot:expert --episodes 12")
    assert "3.000 [3.000, 3.000]   100.0% [75.8%, 100.0%]" in printed.splitlines()[1]
    assert [line.split()[1] for line in printed.splitlines()[2:5]] == ["random", "zero", "expert"]
    assert list(read_summary(OUT).baselines) == ["random", "zero", "expert"]
    evaluate("--policy bot:zero --episodes 12 --out zero")
    assert CliRunner().invoke(alone(compare), ["zero", "out"]).stdout.count("b is higher") == 3
    assert json.loads(CliRunner().invoke(alone(compare), ["out", "zero", "--json"]).stdout)["score"]["high"] < 0


def test_hanabi_has_the_old_keys():
    evaluate("--policy bot:random --episodes 3 --no-baselines", game="hanabi")
    summary = read_summary(OUT)
    old = summary.envs["Hanabi-v0-train"]
    assert old["avg_score_if_coop"] == old["by_player"]["1"]["avg_reward"] == summary.metrics["kept_score"].mean
    assert (old["episodes"], old["perfect_score_rate_if_coop"], old["end_reasons"]) == (3, 0, {"finished": 3})
    assert sum(seat["avg_turn_count"] for seat in old["by_player"].values()) == pytest.approx(summary.turns.mean)


def test_cross_play_sends_each_endpoint_its_own_key_and_stores_none():
    Path(".env").write_bytes(f"\ufeffFIRST={KEY}\r\n\r\nexport second='from the file'\r\n".encode())
    os.environ["SECOND"] = KEY[::-1]
    with Endpoint(lambda request: completion("1", reasoning=KEY)) as first, Endpoint() as second:
        evaluate(
            f"--set players=2 --episodes 2 --policy openai:a --base-url {first.url} --api-key-env FIRST"
            f" --policy openai:[red]b --base-url {second.url} --api-key-env SECOND --top-k 5 --reasoning-effort LOW",
            f'--extra-body={{"api_key": "{KEY}"}}',
        )
    assert (first.keys, second.keys) == ([KEY] * 4, [KEY[::-1]] * 2)
    sent = {"model": "[red]b", "temperature": 1, "top_p": 1, "top_k": 5, "reasoning_effort": "low"}
    assert sent.items() <= second.bodies[0].items()
    assert not any(KEY in file.read_text() for file in OUT.iterdir())


def test_a_refusal_names_what_changed():
    with Endpoint() as endpoint:
        line = f"--policy openai:m --base-url {endpoint.url} --episodes 1"
        evaluate(line)
        for change, words in {
            "--set length=4": "options.length was 3 and is now 4",
            "--seed 5": "seed was 0 and is now 5",
            "--no-thinking": "thinking was null and is now false",
        }.items():
            with pytest.raises(InputError, match=words):
                evaluate(f"{line} {change}")
        evaluate(f"{line} --set length=3 --workers 2 --max-cost 9")
    assert len(endpoint.bodies) == 3


def test_a_failed_episode_is_an_error_and_is_retried():
    with Endpoint(script=[lambda request: error(403, "flagged")]) as endpoint:
        line = f"--policy openai:m --base-url {endpoint.url} --episodes 2"
        with pytest.raises(Unfinished, match="1 failed.*flagged"):
            evaluate(line)
        assert (read_summary(OUT).failed, read_summary(OUT).score.mean) == (1, 3)
        evaluate(line)
    assert read_summary(OUT).episodes == 2


def test_a_dataset_gives_the_deals():
    rows = [{"env_config": {"name": RACE, "seed": seed, "length": 2}} for seed in (9, 4, 6)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    evaluate("--policy bot:expert --dataset rows.jsonl --limit 2 --repeats 2 --set players=2", game=None)
    found = sorted((e.seed, e.repeat, e.score, len(e.rewards)) for e in read_episodes(OUT))
    assert found == [(4, 0, 2, 2), (4, 1, 2, 2), (9, 0, 2, 2), (9, 1, 2, 2)]


def test_a_row_without_a_seed_stands_for_many_deals():
    Path("rows.jsonl").write_text(json.dumps({"env_config": {"name": RACE}}))
    evaluate("--policy bot:expert --dataset rows.jsonl --episodes 3 --seed 10")
    assert sorted(episode.seed for episode in read_episodes(OUT)) == [10, 11, 12]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--policy bot:exprt", "did you mean 'expert'"),
        ("--policy bot:zero --policy bot:zero", "give 1 policy"),
        ("--policy bot:zero --temperature nan", "temperature"),
        ("--policy bot:zero --extra-body {oops", "--extra-body is not JSON"),
        ('--policy bot:zero --extra-body {"a":NaN}', "--extra-body is not JSON"),
        ("--policy bot:zero --serve", "needs the model"),
        ("--policy bot:zero --port 1234", "add --serve"),
        ("--policy openai:m", "needs a key"),
        ("--policy bot:exprt --dry-run", "did you mean 'expert'"),
        (f"--policy openai:m --api-key-env {KEY}", "the name of a variable"),
    ],
)
def test_bad_input_is_refused_before_the_folder_is_made(line, words):
    with pytest.raises(InputError, match=words) as refusal:
        evaluate(line)
    assert KEY not in str(refusal.value)
    assert not OUT.exists()


@pytest.mark.parametrize("line", ["--workers 0", "--episodes 2000000", "--max-cost nan", "--price -1 1"])
def test_a_number_out_of_bounds_is_refused_by_its_option(line):
    refused = CliRunner().invoke(alone(eval_command), [RACE, "--policy", "bot:zero", "--out", "out", *line.split()])
    assert refused.exit_code and line.split()[0] in refused.output and not OUT.exists()


def test_a_line_of_the_env_file_is_never_skipped():
    Path(".env").write_text("A=1\n\nOPENAI_BASE_URL: http://127.0.0.1\n")
    with pytest.raises(InputError, match=r"\.env, line 3"):
        evaluate("--policy bot:zero")


def test_the_api_launcher_has_the_old_defaults():
    os.environ |= {"MAX_TOKENS": "None", "SEED": ""}
    assert " ".join(evaluations.arguments("api")) == (
        "eval hanabi --policy openai:qwen/qwen3-235b-a22b-thinking-2507 --set players=2 --seed 0 --temperature 0.2"
        " --top-p 1.0 --episodes 100 --out outputs/hanabi_qwen3_235b_thinking_parallel --workers 50"
        " --optional=temperature --optional=top_p"
    )
    assert os.environ["OPENAI_BASE_URL"] == "https://openrouter.ai/api/v1"


def test_the_vllm_launcher_builds_the_servers_command():
    os.environ |= {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "DP": "2", "DRY_RUN": "True", "VLLM_API_KEY": KEY}
    printed = CliRunner().invoke(alone(eval_command), evaluations.arguments("vllm")[1:]).stdout
    assert " serve Qwen/Qwen3-8B " in printed
    assert "--tensor-parallel-size 2 --data-parallel-size 2" in printed
    assert "--max-model-len 8192 --max-num-seqs 32 --host 127.0.0.1" in printed
    assert KEY not in printed


@pytest.mark.parametrize(("name", "value"), [("WORKERS", "many"), ("NUM_PLAYERS", "6"), ("ENV_ID", "Chess-v0")])
def test_a_bad_variable_is_named(name, value):
    os.environ[name] = value
    with pytest.raises(InputError, match=f"(?i){name}.*{value}"):
        evaluations.arguments("api")
