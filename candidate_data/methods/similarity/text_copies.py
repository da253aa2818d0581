"""Equal and nearly equal texts: MinHash finds candidates, and exact Jaccard similarity scores them.

A text is the set of its 5-character shingles, after normalisation. Two texts become candidates if
they agree on all four hashes of one of 48 bands. A pair at 0.6 is missed once in 780, one at 0.7
once in 500,000, and equal texts never.
"""

import hashlib
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numba import njit

from candidate_data.methods.copy_score import TEXT_SUSPECT_THRESHOLD
from candidate_data.methods.similarity.batching import map_with_progress

MAX_MATCHES = 20
_SHINGLE_LENGTH = 5
_BANDS, _BAND_ROWS = 48, 4
# The fraction of equal hashes estimates the similarity, with a standard error of 0.035.
_AGREEMENT_SLACK = 0.18
_CHUNK_ROWS = 1024
_ASCII_PUNCTUATION = bytes(c for c in range(128) if unicodedata.category(chr(c))[0] == "P")
_ASCII_SPACES = bytes.maketrans(_ASCII_PUNCTUATION, b" " * len(_ASCII_PUNCTUATION))
_APOSTROPHES = re.compile("['`\u2018\u2019]")

# The concatenated UTF-8 bytes, the offset of each text, and each text's MinHash signature.
_Packed = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Matches:
    """Pairs of indices, with their similarity: 1 for equal normalised text."""

    text: np.ndarray
    reference: np.ndarray
    similarity: np.ndarray


def normalise_text(text: str) -> str:
    """Without case, accents, punctuation, invisible characters or extra spaces."""
    folded = _APOSTROPHES.sub("", unicodedata.normalize("NFKD", text).casefold())
    if folded.isascii():
        plain = folded.encode().translate(_ASCII_SPACES).decode()
    else:
        plain = folded.translate(_build_translation_table())
    return " ".join(plain.split()) or " ".join(text.split())


@cache
def _build_translation_table() -> dict[int, str]:
    kinds = enumerate(map(unicodedata.category, map(chr, range(0x20000))))
    table = {code: " " * (kind != "Cf") for code, kind in kinds if kind == "Cf" or kind[0] == "P"}
    return table | dict.fromkeys(range(0x300, 0x370), "")


def find_matches(
    texts: Sequence[str],
    references: Sequence[str],
    min_score: float = TEXT_SUSPECT_THRESHOLD,
    max_comparisons: int = sys.maxsize,
) -> Matches:
    """Each text's first `MAX_MATCHES` references from `min_score`, starting with an equal one.

    The limit keeps thousands of templated texts from producing millions of pairs. The search for a
    text also ends after `max_comparisons` exact scores.
    """
    packed, first_equal = _pack_references(references)
    keys = _compute_band_keys(packed[2])
    order = np.argsort(keys, axis=1, kind="stable")
    bands = np.take_along_axis(keys, order, axis=1), order
    del keys

    def search(rows: slice) -> tuple[np.ndarray, ...]:
        queries, digests = _pack_texts(texts[rows])
        equal = np.array([first_equal.get(digest, -1) for digest in digests])
        query_keys = _compute_band_keys(queries[2])
        matches, similarity = _search_bands(
            queries, query_keys, equal, packed, bands, min_score, max_comparisons
        )
        row, slot = np.nonzero(matches >= 0)
        return row + rows.start, matches[row, slot], similarity[row, slot]

    empty = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    parts = map_with_progress("Comparing texts", search, len(texts), _CHUNK_ROWS)
    return Matches(*map(np.concatenate, zip(empty, *parts, strict=True)))


def flag_near_duplicates(references: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """A mask of the `texts` that are equal or nearly equal to one of `references`."""
    return np.isin(np.arange(len(texts)), find_matches(texts, references).text)


def _pack_texts(texts: Sequence[str]) -> tuple[_Packed, list[bytes]]:
    """The normalised texts, packed, and the SHA-256 digest of each."""
    normalised = [normalise_text(text) for text in texts]
    digests = [hashlib.sha256(text.encode(errors="surrogatepass")).digest() for text in normalised]
    encoded = [f" {text} ".encode(errors="replace") for text in normalised]
    data = np.frombuffer(b"".join(encoded), np.uint8)
    starts = np.cumsum([0, *map(len, encoded)])
    rng = np.random.default_rng(0)
    factors, offsets = rng.integers(2**32, size=(2, _BANDS * _BAND_ROWS), dtype=np.uint32)
    return (data, starts, _compute_signatures(data, starts, factors | 1, offsets)), digests


def _pack_references(texts: Sequence[str]) -> tuple[_Packed, dict[bytes, int]]:
    """`_pack_texts` in chunks, so that no text is in memory twice; and each digest's first row."""
    data, starts = bytearray(), [np.zeros(1, np.int64)]
    signatures = [np.empty((0, _BANDS * _BAND_ROWS), np.uint16)]
    first_equal: dict[bytes, int] = {}
    for packed, digests in map_with_progress(
        "Reading texts", lambda rows: _pack_texts(texts[rows]), len(texts), _CHUNK_ROWS
    ):
        for row, digest in enumerate(digests, (len(starts) - 1) * _CHUNK_ROWS):
            first_equal.setdefault(digest, row)
        starts.append(packed[1][1:] + len(data))
        signatures.append(packed[2])
        data += packed[0].data
    all_data = np.frombuffer(memoryview(data).toreadonly(), np.uint8)
    return (all_data, np.concatenate(starts), np.concatenate(signatures)), first_equal


def _compute_band_keys(signatures: np.ndarray) -> np.ndarray:
    """(bands, N): the four 16-bit hashes of a band, read as one number."""
    return np.ascontiguousarray(signatures.view(np.uint64).T)


@njit(cache=True, nogil=True)
def _hash_shingles(data: np.ndarray) -> np.ndarray:
    """A text shorter than `_SHINGLE_LENGTH` characters is one shingle."""
    edges = np.append(np.flatnonzero((data & 0xC0) != 0x80), len(data))
    hashes = np.empty(max(1, len(edges) - _SHINGLE_LENGTH), np.uint32)
    for shingle in range(len(hashes)):
        value, end = np.uint64(0), edges[min(shingle + _SHINGLE_LENGTH, len(edges) - 1)]
        for position in range(edges[shingle], end):
            value = (value ^ np.uint64(data[position])) * np.uint64(0x9E3779B97F4A7C15)
        hashes[shingle] = value >> np.uint64(32)
    return hashes


@njit(cache=True, nogil=True)
def _compute_signatures(
    data: np.ndarray, starts: np.ndarray, factors: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    signatures = np.empty((len(starts) - 1, len(factors)), np.uint16)
    for row in range(len(signatures)):
        minima = np.full(len(factors), 0xFFFFFFFF, np.uint32)
        for value in _hash_shingles(data[starts[row] : starts[row + 1]]):
            for k in range(len(factors)):
                minima[k] = min(minima[k], np.uint32(value * factors[k] + offsets[k]))
        for k in range(len(factors)):
            signatures[row, k] = minima[k] & 0xFFFF
    return signatures


@njit(cache=True, nogil=True)
def _compute_jaccard(first: np.ndarray, second: np.ndarray) -> float:
    first, second = np.unique(_hash_shingles(first)), np.unique(_hash_shingles(second))
    i = j = shared = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        shared += a == b
        i += a <= b
        j += b <= a
    return shared / (len(first) + len(second) - shared)


@njit(cache=True, nogil=True)
def _search_bands(
    texts: _Packed,
    text_keys: np.ndarray,
    equal: np.ndarray,
    references: _Packed,
    bands: tuple[np.ndarray, np.ndarray],  # Each band's sorted keys, and their references.
    min_score: float,
    max_comparisons: int,
) -> tuple[np.ndarray, np.ndarray]:
    (data, starts, signatures), (keys, order) = texts, bands
    reference_data, reference_starts, reference_signatures = references
    matches = np.full((len(equal), MAX_MATCHES), -1)
    similarity = np.ones((len(equal), MAX_MATCHES))
    last_query = np.full(len(reference_signatures), -1)
    for row in range(len(equal)):
        count = comparison_count = 0
        if equal[row] >= 0:
            matches[row, 0], last_query[equal[row]], count = equal[row], row, 1
        for band in range(_BANDS):
            key = text_keys[band, row]
            cursor = np.searchsorted(keys[band], key)
            while count < MAX_MATCHES and cursor < keys.shape[1] and keys[band, cursor] == key:
                if comparison_count == max_comparisons:
                    break
                other = order[band, cursor]
                cursor += 1
                if last_query[other] == row:
                    continue
                last_query[other] = row
                agreement = 0
                for k in range(signatures.shape[1]):
                    agreement += signatures[row, k] == reference_signatures[other, k]
                if agreement < (min_score - _AGREEMENT_SLACK) * signatures.shape[1]:
                    continue
                comparison_count += 1
                reference = reference_data[reference_starts[other] : reference_starts[other + 1]]
                score = _compute_jaccard(data[starts[row] : starts[row + 1]], reference)
                if score >= min_score:
                    matches[row, count], similarity[row, count] = other, score
                    count += 1
    return matches, similarity
