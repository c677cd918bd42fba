"""The terms of free text, and the scores that are learned from them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from tables import create_feature_pipeline, make_labelled_rows

from sail_strategies.features.text_terms import count_terms


@pytest.mark.parametrize(
    "texts",
    [("",), ("ab", "", "cd"), ("Late again!", "abc", "遅れました。返金して", "a\ud800b c d", "x" * 500)],
)
def test_terms_of_a_text_do_not_depend_on_the_other_texts(texts):
    together = count_terms(texts, 200)
    for index, text in enumerate(texts):
        assert (together[index] != count_terms((text,), 200)).nnz == 0


def test_ngrams_ignore_case_and_repeated_spaces():
    assert (count_terms(("Lost  BAGS",), 200) != count_terms(("lost bags",), 200)).nnz == 0


def test_word_with_an_unseen_ending_is_scored_by_its_stem():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 400)
    texts = [
        f"the flight w{rng.integers(20)} was {('punctual', 'cancell')[label]}{row}"
        for row, label in enumerate(y)
    ]
    pipeline, rows = create_feature_pipeline(
        make_labelled_rows(pd.DataFrame({"text": texts}), y, "classification")
    )
    pipeline.update_targets(rows[:300], None, None)
    scores = pipeline.compute_features(rows[300:])[
        :, rows.schema.feature_indices["text: text score for class 1"]
    ]
    assert roc_auc_score(y[300:], scores) > 0.99
