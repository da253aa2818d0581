import numpy as np
import pytest

from candidate_data.methods.copy_score import TEXT_SUSPECT_THRESHOLD
from candidate_data.methods.similarity.text_copies import (
    MAX_MATCHES,
    find_matches,
    flag_near_duplicates,
    normalise_text,
)


def compute_jaccard(first, second):
    a, b = (f" {normalise_text(text)} " for text in (first, second))
    a, b = ({text[i : i + 5] for i in range(max(1, len(text) - 4))} for text in (a, b))
    return len(a & b) / len(a | b)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Don't go,  STRASSE!", "don\u2019t go stra\u00dfe"),
        ("caf\u00e9\r\nau lait", "cafe\u0301 au\u200b lait."),
        ("\uff21\uff22", "ab"),
        ("???", " ??? "),
    ],
)
def test_texts_that_are_equal_after_normalisation_score_one(first, second):
    assert find_matches([first], ["other", second]).similarity.tolist() == [1.0]


def test_texts_of_symbols_alone_stay_distinct():
    assert not flag_near_duplicates(["!!!", "\U0001f600"], ["???", "\U0001f621"]).any()


@pytest.mark.parametrize("alphabet", ["abcdefghij  ", "\u732b\u72ac\u8239\u8eca\u9ce5\u99ac"])
def test_matches_equal_those_of_an_exhaustive_search(alphabet):
    rng = np.random.default_rng(0)
    references = [rng.choice(list(alphabet), rng.integers(8, 200)) for _ in range(60)]
    edited = [np.where(rng.random(len(t)) < rng.uniform(0, 0.1), "x", t) for t in references]
    references, texts = (["".join(t) for t in side] for side in (references, edited))
    expected = {
        (i, j): score
        for i, text in enumerate(texts)
        for j, reference in enumerate(references)
        if (score := compute_jaccard(text, reference)) >= TEXT_SUSPECT_THRESHOLD
    }
    matches = find_matches(texts, references)
    pairs = zip(matches.text.tolist(), matches.reference.tolist(), strict=True)
    assert 15 < len(expected) < 55
    assert dict(zip(pairs, matches.similarity, strict=True)) == pytest.approx(expected)


def test_templated_texts_do_not_make_quadratic_pairs_or_hide_an_equal_one():
    letters = [f"Welcome to the wiki, and thank you for your edits, user {n}" for n in range(3000)]
    matches = find_matches(letters, letters)
    assert len(matches.text) <= MAX_MATCHES * 3000
    assert (matches.text == matches.reference).sum() == 3000


def test_either_side_may_be_empty():
    assert flag_near_duplicates([], ["a"]).tolist() == [False]
    assert flag_near_duplicates(["a"], []).tolist() == []


def test_chunks_change_no_match(monkeypatch):
    texts = [f"Report number {n % 9} of the {n % 4} harbour committee" for n in range(50)]
    expected = find_matches(texts, texts[5:])
    monkeypatch.setattr("candidate_data.methods.similarity.text_copies._CHUNK_ROWS", 7)
    assert len(expected.text) > len(texts)
    np.testing.assert_equal(vars(find_matches(texts, texts[5:])), vars(expected))
