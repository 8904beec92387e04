"""Free text is refused as a category, with the way to fit it."""

import numpy as np
import pandas as pd
import pytest
from support import refused

import logitkit


def messages(words, separator=" ", length=8):
    rng = np.random.default_rng(0)
    text = [separator.join(each) for each in rng.choice(words, (300, length))]
    return pd.DataFrame(
        {"message": text, "size": rng.normal(size=300), "spam": rng.integers(2, size=300)}
    )


ENGLISH = messages(["win", "a", "prize", "at", "noon", "see", "you"])


@pytest.mark.parametrize("rows", [ENGLISH, messages(list("今天中午一起吃饭吗"), "", 12)])
@pytest.mark.parametrize("options", [{}, {"penalty": "l2"}, {"penalty": "l1", "strength": 0.01}])
def test_a_named_column_of_text_is_refused(rows, options):
    refused(["free text", "Vectorizer"], rows, "spam ~ message + size", **options)


def test_text_that_is_the_only_column_gets_the_same_advice():
    refused("Vectorizer", ENGLISH[["message", "spam"]], penalty="l2")


def test_declared_levels_short_ids_and_long_labels_that_repeat_are_fitted():
    ridge = {"penalty": "l2", "strength": 0.1}
    assert logitkit.fit(ENGLISH, "spam ~ message", categorical="message", **ridge).converged
    for labels in ([f"u{k}" for k in range(300)], ENGLISH.message[:100].tolist() * 3):
        assert logitkit.fit(ENGLISH.assign(message=labels), "spam ~ message", **ridge).converged
