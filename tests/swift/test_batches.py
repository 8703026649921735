import random
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from mindgames.rl.samples import Sample, Span
from mindgames.swift.batches import divide


def sample(length, token=0, opening=""):
    return Sample([[token] * length], [Span(length - 1, [0.0], 1.0)], opening)


FILLER = sample(2)
ROWS = st.lists(st.builds(sample, st.integers(2, 60), st.integers(0, 3), st.sampled_from("ab")), max_size=40)


@given(ROWS, st.integers(1, 200), st.integers(1, 5))
def test_each_sample_trains_once_within_the_budget_and_ranks_make_as_many_passes(samples, budget, ranks):
    shares = divide(samples, budget, ranks, FILLER)
    assert len(shares) == ranks
    assert len({len(share) for share in shares}) == 1
    assert shares[0]
    batches = [batch for share in shares for batch in share if batch.counts]
    assert Counter(id(each) for batch in batches for each in batch.samples) == Counter(map(id, samples))
    assert all(batch.cost <= budget or len({each.key for each in batch.samples}) == 1 for batch in batches)


def test_ranks_get_about_as_many_tokens():
    rng = random.Random(0)
    samples = [sample(rng.choice([30, 40, 600]) + rng.randrange(20), token) for token in range(300)]
    costs = [sum(batch.cost for batch in share) for share in divide(samples, 8192, 4, FILLER)]
    assert max(costs) < 1.1 * sum(costs) / 4


def test_equal_samples_cost_as_much_as_one():
    ((batch,),) = divide([sample(50)] * 16, 50, 1, FILLER)
    assert (len(batch.samples), batch.cost) == (16, 50)
