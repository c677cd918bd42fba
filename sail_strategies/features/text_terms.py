"""Counts the terms of free text: words, word pairs and runs of four characters, by hash bucket."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

TOKEN_PATTERN = r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[^\w\s]"
"""Matches each character of the scripts that have no spaces, words, and single signs such as "!"."""
BUCKET_BITS = 20
BUCKET_COUNT = 2**BUCKET_BITS
NGRAM_LENGTH = 4
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""The odd number nearest to 2**64 over the golden ratio, as in Fibonacci hashing."""


@lru_cache(maxsize=2)
def count_terms(texts: tuple[str, ...], ngram_span: int) -> sparse.csr_matrix:
    """Return term counts by text and bucket, with the n-grams of each text's first `ngram_span` characters.

    The result is cached for rows that are predicted and then learned.
    """
    prefixes = [" ".join(text[:ngram_span].lower().split()) for text in texts]
    return _count_words(texts) + _count_character_ngrams(prefixes)


def _count_words(texts: tuple[str, ...]) -> sparse.csr_matrix:
    vectorizer = HashingVectorizer(
        n_features=BUCKET_COUNT,
        token_pattern=TOKEN_PATTERN,
        ngram_range=(1, 2),
        alternate_sign=False,
        norm=None,
    )
    return vectorizer.transform([text.encode(errors="replace") for text in texts])


def _count_character_ngrams(texts: list[str]) -> sparse.csr_matrix:
    """Hash all n-grams at once, since scikit-learn's analyser creates a string for each."""
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    text_indices = np.arange(len(texts)).repeat([len(text) for text in texts])
    ngram_count = max(len(code_points) - NGRAM_LENGTH + 1, 0)
    hashes = np.zeros(ngram_count, np.uint64)
    for offset in range(NGRAM_LENGTH):
        hashes = (hashes + code_points[offset : offset + ngram_count]) * HASH_MULTIPLIER
    row_indices = text_indices[:ngram_count]
    is_within_text = row_indices == text_indices[NGRAM_LENGTH - 1 :]
    buckets = hashes[is_within_text] >> np.uint64(64 - BUCKET_BITS)
    cells = (row_indices[is_within_text], buckets.astype(np.int64))
    return sparse.csr_matrix((np.ones(len(buckets)), cells), (len(texts), BUCKET_COUNT))
