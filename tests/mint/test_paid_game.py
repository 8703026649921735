"""A game whose moves cost money, on MinT."""

import pytest

from mindgames.rl.budget import Budget, SeatLost
from tests.mint.relay import Relay
from tests.mint.running import train
from tests.mint.test_train import OUT, metrics, model, recipe, server  # noqa: F401

pytestmark = pytest.mark.slow


class PaidRelay(Relay):
    paid = True

    def step(self, move):
        self.spent += 1
        with open("charges", "a") as file:
            file.write("1")
        return super().step(move)


@pytest.mark.usefixtures("server")
def test_a_paid_game_stops_at_the_cap_and_resumes():
    asked = recipe(group_size=2, groups_per_step=2, evaluation={"episodes": 2}).replace(game=f"{__file__}:PaidRelay")
    with pytest.raises(SeatLost, match="(?s)reached the cap of 30.*resumes after step 1"):
        train(asked.replace(api={"max_cost": 30}), OUT)
    assert Budget(OUT).spent() == OUT.with_name("charges").stat().st_size == 30
    train(asked.replace(api={"max_cost": 99}), OUT)
    assert [line["api_spent"] for line in metrics()] == [1 + 8 + 16, 30 + 1 + 16]
    assert Budget(OUT).spent() == OUT.with_name("charges").stat().st_size == 30 + 1 + 16 + 8
