"""Training on a weighted draw of a step's samples. On average the gradient is that of them all.

A reply's gradient is small where its advantage is, or where the model was sure of it, and the sampler's log-probs say
how sure. Each sample is kept with a chance in proportion to that size, and its advantages are divided by the chance.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mindgames.rl.samples import Sample, Span

TokenWeight = Callable[[Span], float]
"""What a back end's loss multiplies each token of a span by, beside its advantage and up to one factor for all."""

# The trainer may doubt a reply that the sampler was sure of: after top-p, or with newer weights. And copies whose
# advantages cancel do so only until a ratio is clipped. With no chance at all, their gradient would be lost.
_LEAST_DOUBT = 0.01


def alike(span: Span) -> float:
    return 1.0


def thinned(
    groups: Sequence[Sequence[Sample]], added_variance: float, rng: np.random.Generator, weight: TokenWeight = alike
) -> list[Sample]:
    """All of the samples, since a loss is still divided by the whole batch. Those not drawn lose their advantages."""
    units = units_of(groups)
    odds = chances([gradient_size(copies, weight) for copies in units], added_variance)
    factors = np.where(rng.random(len(units)) < odds, 1 / odds, 0.0).tolist()
    drawn = {id(sample): factor for copies, factor in zip(units, factors, strict=True) for sample in copies}
    return [_weighted(sample, drawn.get(id(sample), 1.0)) for group in groups for sample in group]


def units_of(groups: Sequence[Sequence[Sample]]) -> list[list[Sample]]:
    """What is kept or dropped whole: a group's copies of a sample, which cost one reading, if one has an advantage."""
    units = defaultdict(list)
    for number, group in enumerate(groups):
        for sample in group:
            if any(span.advantage for span in sample.spans):
                units[number, sample.key].append(sample)
    return list(units.values())


def gradient_size(copies: Sequence[Sample], weight: TokenWeight = alike) -> float:
    """At the logits, where a token of probability p has a gradient of about its advantage times 1 - p."""
    expected = least = 0.0
    for spans in zip(*(sample.spans for sample in copies), strict=True):
        doubts, pulls = np.expm1(spans[0].logprobs), [span.advantage * weight(span) for span in spans]
        expected += sum(pulls) ** 2 * float(doubts @ doubts)
        least += sum(pull**2 for pull in pulls) * _LEAST_DOUBT**2
    return max(expected, least) ** 0.5


def chances(sizes: Sequence[float], added_variance: float) -> np.ndarray:
    """min(1, size / t), for the largest t at which the draw adds that share of the sum of the squared sizes.

    A sample below t adds size x t - size^2, so each number of the smallest ones sets a bound on t.
    """
    rising = np.sort([size for size in sizes if size > 0])
    if not (added_variance and len(rising)):
        return np.ones(len(sizes))
    squares = (rising**2).cumsum()
    threshold = ((added_variance * squares[-1] + squares) / rising.cumsum()).min()
    return np.array([min(1.0, size / threshold) if size > 0 else 1.0 for size in sizes])


def _weighted(sample: Sample, factor: float) -> Sample:
    if factor == 1:
        return sample
    spans = [replace(span, advantage=span.advantage * factor, stands_for=factor) for span in sample.spans]
    return replace(sample, spans=spans)
