"""The real SDK against a stand-in on loopback that trains a real small model."""

import json
import math
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from statistics import fmean
from unittest import mock

import pytest

from mindgames.core import Deal, InputError, is_training_seed, read_episodes
from mindgames.core.errors import MindgamesError
from mindgames.evaluation.compare import compare
from mindgames.rl.credit import advantages
from tests.mint.running import mint_recipe, train

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RELAY = f"{Path(__file__).with_name('relay.py')}:Relay"
OUT = Path("run")
# The command as it runs where only the `mint` extra is installed.
WITHOUT_TORCH = (
    "import sys; sys.modules.update(dict.fromkeys(['torch', 'swift', 'peft', 'aiohttp', 'fastapi']));"
    "from mindgames.cli import main; main()"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from mindgames.training.small.model import build_small_model

    return build_small_model([Deal(RELAY)], tmp_path_factory.mktemp("model"), width=32, layers=2)


@pytest.fixture
def server(model):
    from tests.mint.stand_in import MINT_KEY, StandIn

    server = StandIn(model)
    os.environ.update(MINT_BASE_URL=server.url, MINT_API_KEY=MINT_KEY)
    yield server
    server.close()


@pytest.fixture
def seeded(server):
    """A server that takes seeds, as MinT does not."""
    from tests.mint.stand_in import TINKER_KEY

    os.environ["MINT_API_KEY"] = TINKER_KEY


def recipe(**changes):
    small = {"steps": 2, "groups_per_step": 4, "learning_rate": 3e-3, "evaluation": {"episodes": 0}}
    return mint_recipe(RELAY, **small, sampling={"max_tokens": 1}).replace(**changes)


def metrics(out=OUT):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def command(*words):
    arguments = [sys.executable, "-c", WITHOUT_TORCH, "train", *words, "--backend", "mint"]
    return subprocess.Popen(arguments, env=os.environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def assert_no_key(printed):
    assert "stand-in-0123" not in printed
    assert not [file for file in OUT.rglob("*") if file.is_file() and b"stand-in-0123" in file.read_bytes()]


def test_thinning_sends_fewer_datums_and_each_weighs_more(server, seeded):
    sent = []
    for added in (0, 1):
        train(recipe(steps=1, groups_per_step=10, trainer={"added_variance": added}), out := Path(f"added-{added}"))
        data, (figures,) = server.bodies("forward_backward")[-1]["forward_backward_input"]["data"], metrics(out)
        assert figures["trained_tokens"] == sum(len(each["model_input"]["chunks"][0]["tokens"]) for each in data)
        sent.append([abs(each["loss_fn_inputs"]["advantages"]["data"][-1]) for each in data])
    assert figures["trained_share"] == len(sent[1]) / len(sent[0]) < 0.8 and fmean(sent[1]) > fmean(sent[0])


def test_tied_groups_are_replaced_and_the_rate_warms_up(server, seeded):
    sizes = {"steps": 1, "group_size": 2, "groups_per_step": 8}
    train(recipe(**sizes), Path("plain"))
    train(recipe(**sizes, warmup_steps=2, trainer={"dynamic_sample": True, "max_resample_times": 20}), OUT)
    (plain,), (replaced,) = metrics(Path("plain")), metrics()
    assert replaced["tied_groups_left"] < replaced["tied_groups"] and replaced["datums"] > plain["datums"]
    assert (plain["learning_rate"], replaced["learning_rate"]) == (3e-3, 0)


def test_reward_rises_in_a_game_of_several_turns(server, seeded, capsys):
    own_turn = {"credit": "turn", "discount": 0.1}
    # The server's batches depend on timing, so runs drift apart. This seed settles early; others can dip at the end.
    quick = {"steps": 20, "seed": 2, "group_size": 8, "learning_rate": 1e-2}
    weights = train(recipe(**quick, trainer=own_turn, evaluation={"episodes": 40}), OUT)

    steps = metrics()
    assert [line["step"] for line in steps] == list(range(1, 21))
    assert fmean(line["reward"] for line in steps[-5:]) > fmean(line["reward"] for line in steps[:5]) + 1
    assert max(line.get("logprob_gap", 0) for line in steps) < 1e-3
    change = compare(OUT / "eval/before", OUT / "eval/after")
    assert change.deals == 40 and change.score.low > 0
    assert change.b.score.low > 0.7  # a model that does not read its prompt scores at most a half
    assert not any(is_training_seed(episode.seed) for episode in read_episodes(OUT / "eval/after"))
    assert max(server.batches) > 8  # the episodes of different groups waited on the server together
    assert set(server.models.saved) == {weights, json.loads((OUT / "mint.json").read_text())["checkpoint"]}
    printed = capsys.readouterr().out
    assert f"step 20/20  mean reward {steps[-1]['reward']:.3f}" in printed and weights in printed
    assert_no_key(printed)


def test_the_best_weights_stay_on_the_server_across_a_resume(server, seeded, capsys):
    asked = recipe(steps=3, save_every=1, keep_best=2, validation_episodes=30, learning_rate=0.1)
    train(asked, OUT)
    train(asked.replace(steps=6), OUT)
    best = sorted(metrics(), key=lambda line: (line["validation_score"], line["step"]), reverse=True)[:2]
    kept = json.loads((OUT / "mint.json").read_text())["best"]
    assert list(kept.values()) == [{"step": line["step"], "score": line["validation_score"]} for line in best]
    assert kept.keys() <= set(server.models.saved)
    assert capsys.readouterr().out.count(f"on the validation deals: {next(iter(kept))}")
    by_folder = [sys.executable, "-c", WITHOUT_TORCH, "train", OUT, "--steps", "7"]
    assert "resuming after step 6" in subprocess.check_output(by_folder, env=os.environ, text=True)
    assert len(metrics()) == 7


def test_further_games_are_measured_with_their_own_sampling_and_again_after_more_steps(server):
    further = {"game": "addition", "episodes": 3, "sampling": {"max_tokens": 3}}
    asked = recipe(steps=1, evaluation={"episodes": 2, "games": [further]})
    train(asked, OUT)
    folder = OUT / "eval/further/addition"
    assert compare(folder / "before", folder / "after").deals == 3
    assert max(episode.turns[0].reply.usage.completion_tokens for episode in read_episodes(folder / "after")) == 3
    written = {stage: (folder / stage / "episodes.jsonl").stat().st_mtime_ns for stage in ("before", "after")}
    train(asked.replace(steps=2), OUT)
    assert [(folder / stage / "episodes.jsonl").stat().st_mtime_ns > at for stage, at in written.items()] == [0, 1]


@pytest.mark.parametrize("credit", ["episode", "turn"])
def test_each_datum_is_a_sampled_turn_of_the_models_seat_with_its_credit(server, credit):
    trainer = {"credit": credit, "sample_episodes": 40, "added_variance": 0}
    seats = ["bot:expert", "model"]
    train(recipe(steps=1, groups_per_step=10, seats=seats, sampling={"max_tokens": 3}, trainer=trainer), OUT)

    tokenizer = server.models.tokenizer
    sampled = {
        (*body["prompt"]["chunks"][0]["tokens"], *sequence["tokens"]): sequence
        for route, body, result in server.calls
        if route == "asample"
        for sequence in result["sequences"]
    }
    ((request, result),) = [(body, result) for route, body, result in server.calls if route == "forward_backward"]
    sent = []
    for datum, output in zip(request["forward_backward_input"]["data"], result["loss_fn_outputs"], strict=True):
        ids = datum["model_input"]["chunks"][0]["tokens"]
        inputs = {name: tensor["data"] for name, tensor in datum["loss_fn_inputs"].items()}
        assert inputs["target_tokens"][:-1] == ids[1:]
        whole = (*ids, inputs["target_tokens"][-1])
        reply = sampled[whole]["tokens"]
        zeros, advantage = [0] * (len(ids) - len(reply)), inputs["advantages"][-1]
        assert inputs["weights"] == zeros + [1] * len(reply)
        assert inputs["advantages"] == zeros + [advantage] * len(reply)
        assert inputs["logprobs"] == pytest.approx(zeros + sampled[whole]["logprobs"], abs=1e-4)
        assert output["logprobs"]["data"][len(zeros) :] == pytest.approx(sampled[whole]["logprobs"], abs=1e-3)
        sent.append((tokenizer.decode(whole).removesuffix(tokenizer.eos_token), round(advantage, 3)))

    episodes = list(read_episodes(OUT / "rollouts"))
    expected = []
    for seed in {episode.seed for episode in episodes}:
        group = [episode for episode in episodes if episode.seed == seed]
        assert len(group) == 4 and is_training_seed(seed)
        for episode, values in zip(group, advantages(group, credit, discount=0.95), strict=True):
            assert episode.policies == ["bot:expert", "mint:Qwen/Qwen3-0.6B"]
            for turn, value in zip(episode.turns, values, strict=True):
                if turn.seat == 1 and value:
                    prompt = tokenizer.apply_chat_template(turn.messages, tokenize=False, add_generation_prompt=True)
                    expected.append((prompt + turn.reply.text, round(value, 3)))
    assert len(sent) == metrics()[0]["datums"] > 8
    assert sorted(sent) == sorted(expected)
    assert all(body["sampling_params"]["stop"] == [tokenizer.eos_token_id] for body in server.bodies("asample"))


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(server, seeded):
    import torch

    # In float32 a log-prob's last bit depends on its batch, and Adam makes a whole step of a gradient's rounding error.
    server.models.base.double()
    levels = {"game": RELAY, "levels": [{"rounds": 1}, {"rounds": 2}], "promote_at": 0, "window": 16}
    wanted = recipe(
        steps=5, save_every=2, schedule="linear", evaluation={"episodes": 4}, trainer={"curriculum": levels}
    )
    unbroken = train(wanted, Path("unbroken"))
    Path("relay.yaml").write_text(wanted.to_yaml())

    def kill_during_the_second_save(route, body, result):
        if route == "save_weights" and body["path"] == "step-4":
            process.kill()
        return result

    server.tamper = kill_during_the_second_save
    process = command("relay.yaml", "--out", str(OUT))
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == -9, printed
    assert len(metrics()) == 4
    server.tamper = lambda route, body, result: result

    with pytest.raises(InputError, match="lora_rank was 16 and is now 8"):
        train(wanted.replace(lora_rank=8), OUT)
    resumed = train(wanted, OUT)

    assert [body["path"].rpartition("/")[2] for body in server.bodies("load_weights")] == ["step-2"]
    assert [line["level"] for line in metrics()] == [0, 1, 1, 1, 1]
    for name in ("step", "reward", "datums", "learning_rate"):
        assert [line[name] for line in metrics()] == [line[name] for line in metrics(Path("unbroken"))]
    assert (OUT / "rollouts/episodes.jsonl").read_text() == Path("unbroken/rollouts/episodes.jsonl").read_text()
    torch.testing.assert_close(server.models.saved[resumed], server.models.saved[unbroken], atol=1e-6, rtol=0)
    assert_no_key(printed)


def test_a_finished_run_goes_on_when_given_more_steps(server):
    first = recipe(steps=1, evaluation={"episodes": 4}, trainer={"eval_every": 2, "eval_episodes": 3})
    weights = train(first, OUT)
    before, replies = (OUT / "eval/before/episodes.jsonl").read_text(), len(server.bodies("asample"))
    assert train(first, OUT) == weights
    assert len(server.bodies("asample")) == replies

    assert train(first.replace(steps=2), OUT) != weights
    assert ["eval_score" in line for line in metrics()] == [False, True]
    assert (OUT / "eval/before/episodes.jsonl").read_text() == before
    assert len(server.bodies("asample")) - replies == (16 + 3 + 4) * 4  # the step, the glance and a new `after`


def test_the_result_stays_until_more_steps_have_replaced_it(server, monkeypatch):
    first = recipe(steps=1, evaluation={"episodes": 4})
    weights, after = train(first, OUT), (OUT / "eval/after/episodes.jsonl").read_text()
    with monkeypatch.context() as stopped, pytest.raises(KeyboardInterrupt):
        stopped.setattr("mindgames.mint.backend.MintBackend.export", mock.Mock(side_effect=KeyboardInterrupt))
        train(first.replace(steps=2), OUT)
    assert json.loads((OUT / "mint.json").read_text())["weights"] == weights
    assert (OUT / "eval/after/episodes.jsonl").read_text() == after
    assert train(first.replace(steps=2), OUT) != weights
    assert (OUT / "eval/after/episodes.jsonl").read_text() != after


@pytest.mark.parametrize("is_mint", [True, False])
def test_each_kind_of_server_gets_its_inputs_and_gives_a_loss_for_each_reply_token(server, request, is_mint):
    if not is_mint:
        request.getfixturevalue("seeded")
    shifted = {"logprobs": [-1.0]}  # at the sampler's own log-probs a group's loss would be 0
    tamper_with_samples(server, lambda result: {"sequences": [result["sequences"][0] | shifted]})
    train(recipe(steps=1, trainer={"added_variance": 0}), OUT)
    ((body, result),) = [(body, result) for route, body, result in server.calls if route == "forward_backward"]
    sent = [datum["loss_fn_inputs"] for datum in body["forward_backward_input"]["data"]]
    assert ("weights" in sent[0], "loss:sum" in result["metrics"]) == (is_mint, not is_mint)
    pairs = zip(sent, result["loss_fn_outputs"], strict=True)
    losses = [-math.exp(output["logprobs"]["data"][-1] + 1) * each["advantages"]["data"][-1] for each, output in pairs]
    assert metrics()[0]["loss"] == pytest.approx(fmean(losses), abs=1e-6)
    assert max(map(abs, losses)) > 1e-3  # their mean may cancel by chance


def test_on_mint_a_seed_fixes_the_deals_and_not_the_replies(server):
    runs = []
    for out in (OUT, Path("again")):
        train(recipe(steps=1, trainer={"sample_episodes": 16}), out)
        runs.append([(e.seed, *(turn.reply.text for turn in e.turns)) for e in read_episodes(out / "rollouts")])
    first, second = runs
    assert [seed for seed, *_ in first] == [seed for seed, *_ in second] and first != second
    assert len(set(first)) > 12  # the four episodes of a group differ all the same


@pytest.mark.parametrize("route", ["client/config", "create_session", "asample"])
def test_a_refusal_of_the_sdk_is_reported_as_such_at_once(server, seeded, route):
    server.old_sdk_at, started = route, time.monotonic()
    with pytest.raises(MindgamesError, match=r"refuses tinker 0\.22\.\d+ as too old .*no longer supported"):
        train(recipe(), OUT)
    assert time.monotonic() - started < 20  # an outage is waited out for 120


def test_a_refusal_of_the_sdk_during_a_run_is_no_outage(server, monkeypatch):
    monkeypatch.setattr("mindgames.mint.remote.OUTAGE_SECONDS", 0.6)
    release = threading.Event()

    def refuse_and_hang(result):
        server.old_sdk_at = "client/config"
        release.wait(60)
        return result

    tamper_with_samples(server, refuse_and_hang)
    with pytest.raises(MindgamesError, match="as too old"):
        train(recipe(), OUT)
    release.set()


@pytest.mark.parametrize("options", [{}, {"style": "full"}])
def test_addition_continues_raw_text_unless_another_style_is_asked_for(server, options):
    train(mint_recipe("addition", options=options, steps=1, groups_per_step=1, evaluation={"episodes": 0}), OUT)
    (turn,) = next(read_episodes(OUT / "rollouts")).turns
    prompt = server.models.tokenizer.decode(server.bodies("asample")[0]["prompt"]["chunks"][0]["tokens"])
    assert turn.messages[0]["content"] in prompt
    assert (prompt == turn.messages[0]["content"]) == (not options)


def tamper_with_samples(server, change):
    server.tamper = lambda route, body, result: change(result) if route == "asample" else result


@pytest.mark.parametrize("logprobs", [None, []])
def test_missing_logprobs_are_an_error(server, logprobs):
    tamper_with_samples(server, lambda result: {"sequences": [result["sequences"][0] | {"logprobs": logprobs}]})
    with pytest.raises(MindgamesError, match="1 tokens with 0 log-probs"):
        train(recipe(), OUT)
    assert not server.bodies("forward_backward") and not metrics()


def test_a_sampler_with_other_weights_stops_the_run(server):
    tamper_with_samples(server, lambda result: {"sequences": [result["sequences"][0] | {"logprobs": [-0.5]}]})
    with pytest.raises(MindgamesError, match="log-prob gap"):
        train(recipe(steps=5), OUT)
    assert len(metrics()) == 3


def test_a_failed_sample_is_asked_for_again_and_never_scored(server):
    failures = [{"error": "a worker died", "category": "server"}]
    tamper_with_samples(server, lambda result: failures.pop() if failures else result)
    train(recipe(steps=1), OUT)
    assert len(server.bodies("asample")) == 16 * 4 + 1 and metrics()[0]["turns"] == 4


def test_a_key_that_the_server_echoes_is_neither_printed_nor_stored(server, capfd, caplog):
    echo = {"error": f"{os.environ['MINT_API_KEY']} is \x1b[31mout of credit", "category": "user"}
    tamper_with_samples(server, lambda result: echo)
    with pytest.raises(MindgamesError, match=r"\[key\] is \[31mout of credit") as raised:
        train(recipe(evaluation={"episodes": 2}), OUT)
    assert "[key]" in (OUT / "eval/before/failures.jsonl").read_text()
    assert_no_key(str(raised.value) + "".join(capfd.readouterr()) + caplog.text)


def test_a_bad_key_and_a_dead_server_are_named_before_the_sdk_retries(server):
    os.environ["MINT_API_KEY"] = "sk-stand-in-0123-revoked"
    with pytest.raises(MindgamesError, match=r"refused the key \(HTTP 401\); check MINT_API_KEY") as raised:
        train(recipe(), OUT)
    assert_no_key(str(raised.value))
    server.down = True
    with pytest.raises(MindgamesError, match="cannot reach http://127.0.0.1.*check MINT_BASE_URL"):
        train(recipe(), OUT)
    assert not server.calls


def test_a_server_that_dies_ends_the_run(server, monkeypatch):
    monkeypatch.setattr("mindgames.mint.remote.OUTAGE_SECONDS", 0.6)

    def die_in_the_second_step(route, body, result):
        server.down = len(server.bodies("forward_backward")) > 1
        return result

    server.tamper = die_in_the_second_step
    with pytest.raises(MindgamesError, match="has not answered for 0.6 s\nThe same command resumes after step 1"):
        train(recipe(steps=3, save_every=1), OUT)


def test_a_request_that_hangs_ends_the_run(server):
    release = threading.Event()
    server.tamper = lambda route, body, result: (route == "create_model" and release.wait(60), result)[1]
    with pytest.raises(MindgamesError, match="loading Qwen/Qwen3-0.6B at rank 16 got no answer in 0.3 s"):
        train(recipe(stall_minutes=0.005), OUT)
    release.set()


def test_a_model_that_lies_in_the_folder_is_left_alone(server):
    (OUT / "model").mkdir(parents=True)
    (OUT / "model/weights.bin").write_text("mine")
    train(recipe(steps=1), OUT)
    assert (OUT / "model/weights.bin").read_text() == "mine"


def test_a_context_too_short_for_the_first_prompt_is_refused(server):
    with pytest.raises(InputError, match=r"max_length=2: a first prompt takes \d+ tokens"):
        train(recipe(max_length=2), OUT)
    assert not server.bodies("asample")


@pytest.mark.matrix
def test_the_documented_demos_run(server):
    demos = re.findall(r"^mindgames train (\w+) --backend mint$", (ROOT / "docs/mint.md").read_text(), re.MULTILINE)
    assert demos == ["addition", "chat", "code"]
    key = os.environ.pop("MINT_API_KEY")
    Path(".env").write_bytes(f"\ufeffMINT_API_KEY={key}\r\nMINT_RL_STEPS=1\r\nMINT_RL_BATCH=2\r\n".encode())
    for game, max_tokens in zip(demos, [8, 128, 256], strict=True):
        server.calls.clear()
        process = command(game, "--out", str(OUT / game), "--with", "evaluation.episodes=4")
        printed = process.communicate(timeout=300)[0]
        assert process.returncode == 0, printed
        assert re.search(r"^step 1/1  mean reward -?\d\.\d{3}.* datums \d+", printed, re.MULTILINE), printed
        assert {body["sampling_params"]["max_tokens"] for body in server.bodies("asample")} == {max_tokens}
        assert compare(OUT / game / "eval/before", OUT / game / "eval/after").deals == 4
        assert json.loads((OUT / game / "mint.json").read_text())["weights"] in server.models.saved
        assert_no_key(printed)


def test_past_selves_stay_on_the_server_and_resume_after_an_apis_outage(server):
    from tests.evaluation.endpoint import Endpoint, completion, error

    def answer(request):
        is_late = (OUT / "metrics.jsonl").exists() and len(metrics()) == 3
        return error(503, retry_after=0) if is_down and is_late else completion("a")

    def kept():
        return sorted(path.rpartition("/")[2] for path in server.models.frozen)

    is_down, pool = True, {"members": ["past", "openai:partner"], "snapshot_every": 2, "snapshots": 1}
    with Endpoint(answer) as endpoint:
        api = {"base_url": endpoint.url, "attempts": 1}
        pooled = recipe(steps=7, groups_per_step=10, save_every=9, pool=pool, api=api, trainer={"sample_episodes": 40})
        with pytest.raises(MindgamesError, match="(?s)openai:partner failed.*resumes after step 3"):
            train(pooled, OUT)
        assert kept() == ["pool-2"]
        is_down = False
        train(pooled, OUT)

    assert kept() == ["final", "pool-2", "pool-6"]  # a copy of the folder may still resume from step 3
    met = [[name for name in line if name.startswith("score_with/past:")] for line in metrics()]
    assert met == [[f"score_with/past:{step}"] for step in (0, 0, 2, 2, 4, 4, 6)]
    turns = [episode.policies[turn.seat] for episode in read_episodes(OUT / "rollouts") for turn in episode.turns]
    asked = [body["sampling_session_id"] for body in server.bodies("asample")]
    for name in ("pool-0", "pool-4", "pool-6"):
        assert sum(each.endswith(name) for each in asked) == sum(each.endswith(name) for each in turns) > 0
