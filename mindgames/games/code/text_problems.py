"""Problems about strings."""

from mindgames.games.code.problem import integer, one_of, problem, sentence, text

_LETTERS, _MIXED, _FEW = text("abcdeinorstuxyz"), text("abeiostAEOST 019"), text("abc", 0, 8)


@problem(_MIXED)
def reverse_text(s: str) -> str:
    """Return s backwards."""
    return s[::-1]


@problem(_MIXED)
def count_vowels(s: str) -> int:
    """Return how many characters of s are a, e, i, o or u, in either case."""
    return len([character for character in s.lower() if character in "aeiou"])


@problem(_MIXED)
def without_vowels(s: str) -> str:
    """Return s without the letters a, e, i, o and u, in either case."""
    return "".join(character for character in s if character not in "aeiouAEIOU")


@problem(_MIXED)
def only_digits(s: str) -> str:
    """Return the digits of s, in order, as a string."""
    return "".join(character for character in s if character.isdigit())


@problem(_MIXED)
def count_capitals(s: str) -> int:
    """Return how many characters of s are upper-case letters."""
    return len([character for character in s if character.isupper()])


@problem(one_of(_FEW, text("ab", 2, 6)))
def is_palindrome(s: str) -> bool:
    """Return whether s reads the same backwards."""
    return s == s[::-1]


@problem(text("ab", 2, 4), text("ab", 2, 4))
def is_anagram(first: str, second: str) -> bool:
    """Return whether the two strings have the same letters, each as many times."""
    return sorted(first) == sorted(second)


@problem(sentence)
def count_words(s: str) -> int:
    """Return how many words s has. Spaces separate words."""
    return len(s.split())


@problem(sentence)
def reverse_words(s: str) -> str:
    """Return the words of s in reverse order, joined by single spaces."""
    return " ".join(s.split()[::-1])


@problem(sentence)
def longest_word(s: str) -> str:
    """Return the longest word of s, or the first of those that tie. There is at least one word."""
    return max(s.split(), key=len)


@problem(sentence)
def initials(s: str) -> str:
    """Return the first letter of each word of s, in upper case, with nothing between them."""
    return "".join(word[0] for word in s.split()).upper()


@problem(lambda rng: sentence(rng).replace(" ", "_"))
def camel_case(name: str) -> str:
    """Return a lower-case snake_case name in camelCase, with the first word left as it is."""
    words = name.split("_")
    return words[0] + "".join(word.capitalize() for word in words[1:])


@problem(_LETTERS, integer(0, 40))
def caesar(s: str, shift: int) -> str:
    """Return the lower-case letters of s, each moved shift places on in the alphabet, with a following z."""
    return "".join(chr((ord(letter) - ord("a") + shift) % 26 + ord("a")) for letter in s)


@problem(_FEW)
def letter_counts(s: str) -> dict[str, int]:
    """Return a dict from each letter of s to how many times it appears."""
    return {letter: s.count(letter) for letter in s}


@problem(_FEW)
def first_unique(s: str) -> int:
    """Return the index of the first character that appears only once in s, or -1 if there is none."""
    unique = [index for index, character in enumerate(s) if s.count(character) == 1]
    return unique[0] if unique else -1


@problem(_FEW)
def squeeze(s: str) -> str:
    """Return s with each run of equal characters replaced by one of them."""
    return "".join(character for index, character in enumerate(s) if index == 0 or character != s[index - 1])


@problem(_FEW)
def run_lengths(s: str) -> str:
    """Return s with each run of equal characters replaced by the character and then the length of the run."""
    encoded = ""
    while s:
        rest = s.lstrip(s[0])
        encoded += s[0] + str(len(s) - len(rest))
        s = rest
    return encoded


@problem(text("ab", 0, 6), text("ab", 0, 6))
def common_prefix(first: str, second: str) -> str:
    """Return the longest string that both strings start with."""
    while not second.startswith(first):
        first = first[:-1]
    return first


@problem(text("abc", 6, 6), text("abc", 6, 6))
def count_mismatches(first: str, second: str) -> int:
    """Return at how many indexes two strings of equal length differ."""
    return len([index for index in range(len(first)) if first[index] != second[index]])


@problem(one_of(text("()", 0, 4), text("()", 4, 4), text("()", 6, 6)))
def is_balanced(s: str) -> bool:
    """Return whether the parentheses that make up s are properly opened, nested and closed."""
    while "()" in s:
        s = s.replace("()", "")
    return s == ""
