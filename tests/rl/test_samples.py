import pytest

from mindgames.core.errors import MindgamesError
from mindgames.rl.samples import episode_samples, with_spans
from tests.rl.chains import chain, episode_of, sample_of, turn


def taught(samples):
    """Each sample's ids, and the ids and advantage of each of its spans."""
    return [
        (each.ids.tolist(), [(each.ids[span.start : span.end].tolist(), span.advantage) for span in each.spans])
        for each in samples
    ]


def test_each_seats_turns_merge_while_they_extend_each_other_and_keep_their_advantages():
    turns = [
        turn([1, 2], [3]),
        turn([11], [12, 13], seat=1),
        turn([4], [5, 6], 3),
        turn([14], [15], 3, seat=1),
        turn([1, 7], [8]),
        turn([], [9], 3),
    ]
    assert taught(episode_samples(episode_of(turns), [1, 2, 3, 4, 5, 6])) == [
        ([1, 2, 3, 4, 5, 6], [([3], 1), ([5, 6], 3)]),
        ([11, 12, 13, 14, 15], [([12, 13], 2), ([15], 4)]),
        ([1, 7, 8, 9], [([8], 5), ([9], 6)]),
    ]


def test_an_unjudged_or_empty_reply_is_context_and_is_not_read_at_the_end():
    turns = [turn([1], [2], unjudged="?"), turn([3], [], 2), turn([4], [5], 3), turn([6], [7], 5, unjudged="?")]
    turns.append(turn([8], [9], unjudged="?"))
    assert taught(episode_samples(episode_of(turns), [1] * 5)) == [([1, 2, 3, 4, 5], [([5], 1)])]


def test_spans_that_are_not_wanted_become_context():
    talk = episode_of(chain(([1], [2]), ([3], [4]), ([5], [6])))
    samples = [*episode_samples(talk, [0, 1, 0]), *episode_samples(talk, [0, 0, 0])]
    assert taught(with_spans(samples, lambda span: span.advantage)) == [([1, 2, 3, 4], [([4], 1)])]


@pytest.mark.parametrize(
    ("before", "ended"), [([], 0), ([turn([1], [2])], 2), ([turn([1, 2], [3, 4])], 4), ([turn([1, 2], [3], seat=1)], 0)]
)
def test_a_turn_that_continues_other_ids_than_its_seats_last_is_an_error(before, ended):
    turns = [*before, turn([5], [6], 3)]
    with pytest.raises(MindgamesError, match=rf"turn {len(turns)} of chain \(seed 3\).* 3 token ids.* with {ended}$"):
        episode_samples(episode_of(turns), [1] * len(turns))


def test_samples_are_equal_only_with_the_same_ids_and_the_same_spans():
    merged = sample_of(([1], [2]), ([3], [4]))
    assert merged.key == sample_of(([1], [2]), ([3], [4])).key
    assert len({merged.key, sample_of(([1, 2, 3], [4])).key, sample_of(([1], [2]), ([5], [4])).key}) == 3


def test_a_shortened_sample_ends_after_so_many_sampled_tokens():
    sample = sample_of(([1], [2, 3]), ([4], [5, 6]), ([7], [8]))
    assert taught([sample.shortened(3)]) == [([1, 2, 3, 4, 5], [([2, 3], 1), ([5], 1)])]
    assert taught([sample.shortened(2)]) == [([1, 2, 3], [([2, 3], 1)])]
