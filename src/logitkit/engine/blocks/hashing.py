"""64-bit keys for values, which are the same in every process."""

from collections.abc import Iterable

import numpy as np

from logitkit.engine.linalg import Array

# Every Unicode code point is below this, so a position and a character fit in one integer.
_CODE_POINT_LIMIT = 2**21

# The rounds of SplitMix64's finaliser. Each is an exclusive-or with a shifted copy, then a product.
_SHIFTS_AND_MULTIPLIERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def hash_words(words: Iterable[str]) -> Array:
    """Return a key for each word, by tabulation hashing: the sum of a random number for each
    character in its position."""
    words = list(words)
    lengths = np.fromiter(map(len, words), int, len(words))
    characters = np.frombuffer("".join(words).encode("utf-32-le", "replace"), np.uint32)
    starts = lengths.cumsum() - lengths
    positions = np.arange(1, lengths.sum() + 1) - starts.repeat(lengths)  # from 1 in each word
    placed_characters = (_CODE_POINT_LIMIT * positions + characters).astype(np.uint64)
    random_numbers = scramble_keys(scramble_keys(placed_characters))
    # The running totals wrap around at 2⁶⁴, and their differences are still each word's sum.
    totals = np.append(np.uint64(0), random_numbers.cumsum())
    return scramble_keys(totals[starts + lengths] - totals[starts])


def hash_numbers(values: Array) -> Array:
    """Return a key for each number, from its bits as a double. Adding 0 turns −0 into 0."""
    return scramble_keys((values.astype(float) + 0.0).view(np.uint64))


def scramble_keys(keys: Array) -> Array:
    """Return the keys after SplitMix64's finaliser, which is one to one and spreads near keys."""
    for shift, multiplier in _SHIFTS_AND_MULTIPLIERS:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return keys
