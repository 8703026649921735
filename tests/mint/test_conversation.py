"""A conversation with tools, on MinT."""

from itertools import groupby

import pytest

from mindgames import read_episodes
from mindgames.core import Ending
from tests.mint.running import mint_recipe, train
from tests.mint.test_train import OUT, metrics, seeded, server  # noqa: F401
from tests.swift.talker import MAX_PROMPT, build_talker, ledger

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build_talker(tmp_path_factory.mktemp("talker"))


@pytest.mark.usefixtures("seeded")
def test_each_trained_reply_follows_the_ids_that_the_server_read(server):  # noqa: F811
    deal, sampling = ledger(padding=40), {"max_tokens": 3, "thinking": True}
    sizes = {"steps": 1, "groups_per_step": 4, "max_length": MAX_PROMPT, "trainer": {"sample_episodes": 32}}
    train(mint_recipe(deal.game, options=deal.options, sampling=sampling, evaluation={"episodes": 0}, **sizes), OUT)

    calls = [(body, result["sequences"][0]) for route, body, result in server.calls if route == "asample"]
    sampled = {(tuple(body["prompt"]["chunks"][0]["tokens"]), tuple(reply["tokens"])) for body, reply in calls}
    (request,) = server.bodies("forward_backward")
    replies = []
    for datum in request["forward_backward_input"]["data"]:
        inputs = {name: tensor["data"] for name, tensor in datum["loss_fn_inputs"].items()}
        ids = (*datum["model_input"]["chunks"][0]["tokens"], inputs["target_tokens"][-1])
        runs = groupby(range(1, len(ids)), lambda place, values=inputs["advantages"]: values[place - 1] != 0)
        spans = [list(places) for is_trained, places in runs if is_trained]
        assert {(ids[: span[0]], ids[span[0] : span[-1] + 1]) for span in spans} <= sampled
        replies.append(len(spans))
    assert max(replies) > 2 and metrics()[0]["logprob_gap"] < 1e-4
    assert any(episode.ending == Ending.CONTEXT and episode.turns for episode in read_episodes(OUT / "rollouts"))
