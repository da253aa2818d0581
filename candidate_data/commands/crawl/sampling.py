"""The order in which `--per-class` selects photos: round-robin over keywords, then over dates."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from candidate_data.commands.crawl.search_store import Candidate

DATE_BIN_COUNT = 32


def allocate_quotas(total: int, available: Sequence[int]) -> list[int]:
    """Divide `total` equally; the quota that exceeds a keyword's `available` goes to the others."""
    quotas = [0] * len(available)
    smallest_first = sorted(range(len(available)), key=available.__getitem__)
    for rank, keyword in enumerate(smallest_first):
        quotas[keyword] = min(available[keyword], -(-total // (len(available) - rank)))
        total -= quotas[keyword]
    return quotas


def interleave_candidates(keywords: Iterable[Sequence[Candidate]]) -> Iterator[Candidate]:
    """The order depends only on the candidates, and each prefix is a stratified sample."""
    return _interleave_queues(map(_interleave_by_date, keywords))


def _interleave_by_date(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    times = [candidate.upload_time for candidate in candidates]
    first, last = min(times, default=0), max(times, default=0)
    bins: dict[int, list[Candidate]] = {}
    for candidate in sorted(candidates, key=_hash_candidate):
        bin_index = (candidate.upload_time - first) * DATE_BIN_COUNT // (last - first + 1)
        bins.setdefault(bin_index, []).append(candidate)
    shuffled_bins = sorted(bins.values(), key=lambda members: _hash_candidate(members[-1])[::-1])
    return _interleave_queues(shuffled_bins)


def _hash_candidate(candidate: Candidate) -> bytes:
    return hashlib.blake2b(candidate.photo_id.encode(), digest_size=8).digest()


def _interleave_queues(queues: Iterable[Iterable[Candidate]]) -> Iterator[Candidate]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))
