"""64-bit keys for values, which are the same in every process."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from logitkit.blocks import Array


def hash_words(words: Iterable[str]) -> Array:
    digests = (blake2b(word.encode(errors="replace"), digest_size=8).digest() for word in words)
    return np.frombuffer(b"".join(digests), "<u8")


def hash_numbers(values: Array) -> Array:
    return scrambled((values.astype(float) + 0.0).view(np.uint64))


def scrambled(keys: Array) -> Array:
    """The finaliser of SplitMix64: one to one, and near keys end far apart."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return keys
