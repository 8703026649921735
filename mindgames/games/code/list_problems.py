"""Problems about lists."""

from mindgames.games.code.problem import integer, list_of, matrix, one_of, problem, sorted_list

_DIGIT = integer(-9, 9)
_NUMBERS, _SOME, _REPEATS = list_of(_DIGIT), list_of(_DIGIT, 1), list_of(integer(0, 4))


@problem(_NUMBERS)
def sum_of_evens(numbers: list[int]) -> int:
    """Return the sum of the even numbers."""
    return sum(number for number in numbers if number % 2 == 0)


@problem(_NUMBERS)
def count_positive(numbers: list[int]) -> int:
    """Return how many of the numbers are greater than 0."""
    return len([number for number in numbers if number > 0])


@problem(_SOME)
def spread(numbers: list[int]) -> int:
    """Return the largest number less the smallest. The list is not empty."""
    return max(numbers) - min(numbers)


@problem(_NUMBERS)
def double_all(numbers: list[int]) -> list[int]:
    """Return a list of the numbers, each one doubled."""
    return [2 * number for number in numbers]


@problem(_NUMBERS)
def running_totals(numbers: list[int]) -> list[int]:
    """Return a list whose item i is the sum of the numbers up to and including index i."""
    return [sum(numbers[: index + 1]) for index in range(len(numbers))]


@problem(_NUMBERS)
def differences(numbers: list[int]) -> list[int]:
    """Return a list of each number less the one before it, starting from the second."""
    return [numbers[index] - numbers[index - 1] for index in range(1, len(numbers))]


@problem(_REPEATS)
def without_repeats(numbers: list[int]) -> list[int]:
    """Return the numbers in their order, keeping only the first time that each appears."""
    return [number for index, number in enumerate(numbers) if number not in numbers[:index]]


@problem(one_of(_NUMBERS, sorted_list(_DIGIT)))
def is_sorted(numbers: list[int]) -> bool:
    """Return whether no number is smaller than the one before it."""
    return numbers == sorted(numbers)


@problem(_NUMBERS)
def has_repeat(numbers: list[int]) -> bool:
    """Return whether any number appears more than once."""
    return len(set(numbers)) < len(numbers)


@problem(_SOME, integer(0, 12))
def rotate_left(numbers: list[int], steps: int) -> list[int]:
    """Return the list after moving its first item to the end, steps times. The list is not empty."""
    cut = steps % len(numbers)
    return numbers[cut:] + numbers[:cut]


@problem(_NUMBERS, integer(1, 4))
def chunks(numbers: list[int], size: int) -> list[list[int]]:
    """Return the list cut into lists of the given size. The last one may be shorter."""
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


@problem(list_of(list_of(_DIGIT, 0, 3), 0, 4))
def flatten(lists: list[list[int]]) -> list[int]:
    """Return one list of all the items of the lists, in order."""
    return [item for items in lists for item in items]


@problem(sorted_list(_DIGIT), sorted_list(_DIGIT))
def merge_sorted(first: list[int], second: list[int]) -> list[int]:
    """Return one sorted list of all the items of two sorted lists."""
    return sorted(first + second)


@problem(_REPEATS, _REPEATS)
def in_both(first: list[int], second: list[int]) -> list[int]:
    """Return the numbers that are in both lists, each once, in rising order."""
    return sorted({number for number in first if number in second})


@problem(list_of(integer(0, 4), 1))
def most_common(numbers: list[int]) -> int:
    """Return the number that appears most often, or the smallest of those that tie. The list is not empty."""
    return min(numbers, key=lambda number: (-numbers.count(number), number))


@problem(_REPEATS, integer(0, 4))
def last_index(numbers: list[int], target: int) -> int:
    """Return the index at which target last appears, or -1 if it never does."""
    return max([-1] + [index for index, number in enumerate(numbers) if number == target])


@problem(_REPEATS)
def zeros_last(numbers: list[int]) -> list[int]:
    """Return the list with every 0 moved to the end, and the other numbers in their order."""
    return [number for number in numbers if number] + [0] * numbers.count(0)


@problem(_NUMBERS, _DIGIT)
def has_pair(numbers: list[int], total: int) -> bool:
    """Return whether the numbers at two different indexes add up to total."""
    return any(total - number in numbers[:index] for index, number in enumerate(numbers))


@problem(_SOME)
def best_slice_sum(numbers: list[int]) -> int:
    """Return the greatest sum of one or more adjacent numbers. The list is not empty."""
    return max(sum(numbers[start:end]) for end in range(1, len(numbers) + 1) for start in range(end))


@problem(_NUMBERS)
def count_inversions(numbers: list[int]) -> int:
    """Return how many pairs of indexes i < j have numbers[i] > numbers[j]."""
    return len([1 for index, number in enumerate(numbers) for earlier in numbers[:index] if earlier > number])


@problem(matrix)
def transpose(rows: list[list[int]]) -> list[list[int]]:
    """Return the columns of a rectangular table that is not empty, as a list of lists."""
    return [[row[column] for row in rows] for column in range(len(rows[0]))]


@problem(matrix)
def row_maxima(rows: list[list[int]]) -> list[int]:
    """Return the largest number of each row. No row is empty."""
    return [max(row) for row in rows]
