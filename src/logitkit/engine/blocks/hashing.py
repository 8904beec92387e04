"""64-bit keys for values, which are the same in every process."""

from collections.abc import Iterable

import numpy as np

from logitkit.engine.linalg import Array


def hash_words(words: Iterable[str]) -> Array:
    """Return a key for each word, by tabulation hashing: the sum of a random number for each
    character in its position."""
    words = list(words)
    lengths = np.fromiter(map(len, words), int, len(words))
    characters = np.frombuffer("".join(words).encode("utf-32-le", "replace"), np.uint32)
    starts = lengths.cumsum() - lengths
    places = np.arange(1, lengths.sum() + 1) - starts.repeat(lengths)
    cells = (2**21 * places + characters).astype(np.uint64)
    totals = np.append(np.uint64(0), scramble_keys(scramble_keys(cells)).cumsum())
    return scramble_keys(totals[starts + lengths] - totals[starts])


def hash_numbers(values: Array) -> Array:
    return scramble_keys((values.astype(float) + 0.0).view(np.uint64))


def scramble_keys(keys: Array) -> Array:
    """Return the keys after SplitMix64's finaliser, which is one to one and spreads near keys."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return keys
