"""Problems about whole numbers."""

from mindgames.games.code.problem import integer, one_of, problem, text

_ANY, _SMALL, _LARGE = integer(-99, 99), integer(-9, 9), one_of(integer(0, 20), integer(0, 99_999))


@problem(_ANY, _ANY)
def add(a: int, b: int) -> int:
    """Return the sum of a and b."""
    return a + b


@problem(_ANY)
def square(x: int) -> int:
    """Return x times itself."""
    return x * x


@problem(_ANY, _ANY)
def max2(a: int, b: int) -> int:
    """Return the larger of a and b."""
    return a if a > b else b


@problem(_ANY)
def is_even(n: int) -> bool:
    """Return whether n is even."""
    return n % 2 == 0


@problem(_ANY)
def abs_val(x: int) -> int:
    """Return the absolute value of x."""
    return -x if x < 0 else x


@problem(integer(-3, 3))
def sign(x: int) -> int:
    """Return -1 if x is negative, 1 if it is positive, and 0 otherwise."""
    return 0 if x == 0 else 1 if x > 0 else -1


@problem(integer(-20, 20), integer(-9, 0), integer(1, 9))
def clamp(x: int, low: int, high: int) -> int:
    """Return the number from low to high, both included, that is nearest to x."""
    return max(low, min(x, high))


@problem(_SMALL, _SMALL, _SMALL)
def middle(a: int, b: int, c: int) -> int:
    """Return the median of the three numbers."""
    return sorted([a, b, c])[1]


@problem(integer(0, 15))
def factorial(n: int) -> int:
    """Return the product of the numbers from 1 to n, which is 1 when n is 0."""
    product = 1
    for factor in range(2, n + 1):
        product *= factor
    return product


@problem(integer(0, 18))
def fibonacci(n: int) -> int:
    """Return Fibonacci number n, where number 0 is 0 and number 1 is 1."""
    current, following = 0, 1
    for _ in range(n):
        current, following = following, current + following
    return current


@problem(integer(1, 120), integer(1, 120))
def greatest_divisor(a: int, b: int) -> int:
    """Return the greatest common divisor of two positive numbers."""
    while b:
        a, b = b, a % b
    return a


@problem(integer(1, 30), integer(1, 30))
def least_multiple(a: int, b: int) -> int:
    """Return the least common multiple of two positive numbers."""
    return min(a * k for k in range(1, b + 1) if a * k % b == 0)


@problem(one_of(integer(0, 10), integer(0, 200)))
def is_prime(n: int) -> bool:
    """Return whether n, which is 0 or more, is a prime number."""
    return n > 1 and all(n % divisor for divisor in range(2, n))


@problem(_LARGE)
def digit_sum(n: int) -> int:
    """Return the sum of the decimal digits of n, which is 0 or more."""
    return sum(int(digit) for digit in str(n))


@problem(_LARGE)
def reverse_digits(n: int) -> int:
    """Return the number whose decimal digits are those of n, which is 0 or more, in reverse order."""
    return int(str(n)[::-1])


@problem(_LARGE)
def count_one_bits(n: int) -> int:
    """Return how many ones are in the binary form of n, which is 0 or more."""
    return bin(n).count("1")


@problem(one_of(integer(1600, 2400), lambda rng: 100 * rng.randint(16, 24)))
def is_leap_year(year: int) -> bool:
    """Return whether year is a leap year: divisible by 4, but of the centuries only those divisible by 400."""
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


@problem(integer(1, 100))
def collatz_steps(n: int) -> int:
    """Return how many steps take n to 1, where a step halves an even number and turns an odd one into 3n + 1."""
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@problem(integer(1, 100))
def divisors(n: int) -> list[int]:
    """Return the positive divisors of n, which is positive, in rising order."""
    return [divisor for divisor in range(1, n + 1) if n % divisor == 0]


@problem(integer(2, 500))
def prime_factors(n: int) -> list[int]:
    """Return the prime factors of n, which is 2 or more, in rising order and with repeats."""
    factors = []
    for divisor in range(2, n + 1):
        while n % divisor == 0:
            factors.append(divisor)
            n //= divisor
    return factors


@problem(one_of(integer(1, 99), lambda rng: 5 * rng.randint(1, 30)))
def fizz_buzz(n: int) -> str:
    """Return 'Fizz' for a multiple of 3, 'Buzz' for one of 5, 'FizzBuzz' for one of both, and otherwise n as text."""
    return ("Fizz" if n % 3 == 0 else "") + ("Buzz" if n % 5 == 0 else "") or str(n)


@problem(text("01", 1, 10))
def from_binary(bits: str) -> int:
    """Return the number that a string of binary digits stands for."""
    return int(bits, 2)


@problem(integer(0, 1439))
def clock_time(minutes: int) -> str:
    """Return the time that is so many minutes after midnight, as 'HH:MM' on a 24-hour clock."""
    return f"{minutes // 60:02d}:{minutes % 60:02d}"


@problem(integer(0, 199))
def fewest_coins(cents: int) -> int:
    """Return the fewest coins of 25, 10, 5 and 1 that add up to cents."""
    coins = 0
    for coin in (25, 10, 5, 1):
        coins += cents // coin
        cents %= coin
    return coins
