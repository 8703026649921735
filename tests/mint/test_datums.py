"""A merged sample is one datum, and moves the server's weights as its separate turns do."""

import asyncio
import os
from dataclasses import replace

import pytest

from mindgames.core import Deal
from mindgames.rl.samples import episode_samples, with_spans
from tests.mint.running import mint_recipe
from tests.rl.chains import chain, episode_of, separate

pytestmark = pytest.mark.slow


def test_merged_turns_give_the_loss_the_gradient_and_the_gap_of_separate_ones(tmp_path):
    from mindgames.mint.remote import Remote
    from mindgames.mint.settings import read_account
    from mindgames.training.small.model import build_small_model
    from tests.mint.stand_in import MINT_KEY, StandIn

    turns = chain(([5, 6, 7], [8, 9]), ([10], [11]), ([12, 13], [14]), ([15], [16, 17, 18]), ([19], [20]))
    turns[1] = replace(turns[1], unjudged="smudged")
    episode, credit = episode_of(turns), [1.0, 3.0, 0.0, -0.5, 0.0]

    async def update(episode):
        remote = Remote(read_account(), mint_recipe("addition"))
        await remote.open(None)
        try:
            return await remote.update(with_spans(episode_samples(episode, credit), lambda span: span.advantage), 0.0)
        finally:
            remote.close()

    server = StandIn(build_small_model([Deal("addition")], tmp_path / "model", width=32, layers=2))
    os.environ.update(MINT_BASE_URL=server.url, MINT_API_KEY=MINT_KEY)
    try:
        merged, apart = asyncio.run(update(episode)), asyncio.run(update(separate(episode)))
    finally:
        server.close()
    (datum,), two = (body["forward_backward_input"]["data"] for body in server.bodies("forward_backward"))
    sent = {name: tensor["data"] for name, tensor in datum["loss_fn_inputs"].items()}
    assert (datum["model_input"]["chunks"][0]["tokens"], sent["target_tokens"]) == ([*range(5, 18)], [*range(6, 19)])
    assert sent["advantages"] == [0, 0, 1, 1, 0, 0, 0, 0, 0, 0, -0.5, -0.5, -0.5]
    assert sent["weights"] == [bool(each) for each in sent["advantages"]]
    assert len(two) == 2 and merged.keys() == {"loss", "grad_norm", "logprob_gap"}
    assert merged == pytest.approx(apart, rel=1e-5)
