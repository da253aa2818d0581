"""Image searches. Each `...Search` handles one chunk of rows, and can be pickled for a cluster."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import RowArray
from candidate_data.dataset.columns import TEXT
from candidate_data.duplicates.options import NO_MODEL, DetectorOptions
from candidate_data.duplicates.rows import UniqueContentRows, find_same_file_pairs
from candidate_data.errors import CandidateDataError
from candidate_data.execution import map_tasks
from candidate_data.methods.compute.batches import map_batches, split_into_slices
from candidate_data.methods.copy_score import MIN_STORED_SCORE
from candidate_data.methods.similarity import copy_index, exhaustive, matcher
from candidate_data.methods.similarity.batching import track_batches
from candidate_data.methods.similarity.embedding_similarity import Embed, EmbeddingScorer
from candidate_data.methods.similarity.neighbours import is_faiss_usable
from candidate_data.methods.similarity.ssim import compute_paired_l2, compute_paired_ssim

THUMBNAIL_PX = 32
_CHUNK_ROWS = 8192
_CHUNK_PAIRS = 2**25  # Of an exhaustive search: about 12 core-seconds.
_METRIC_BATCH_SIZE = 512
_MOBILENET_PX = 96  # Larger inputs cost more, and add no information to a 32x32 thumbnail.


@lru_cache(maxsize=1)
def load_embedder(name: str, device: str) -> Embed | None:
    if name == NO_MODEL:
        return None
    from candidate_data.embeddings.image_encoder import ImageEmbedder
    from candidate_data.methods.compute.devices import select_device

    device_name = str(select_device(device))
    try:
        return ImageEmbedder(name, _MOBILENET_PX if "mobilenet" in name else None, device_name)
    except CandidateDataError as error:
        remedy = "For a slightly less accurate check with no model, run `dedup --embed none`."
        raise type(error)(f"{error} {remedy}") from error


def load_thumbnails(rows: UniqueContentRows) -> RowArray:
    # Stretching undoes a change of aspect ratio, and crops nothing.
    return rows.snapshot.load_pixels(rows.rows, THUMBNAIL_PX, "stretch")


def find_image_pairs(
    queries: UniqueContentRows, test: UniqueContentRows, pairs: pa.Table, options: DetectorOptions
) -> pa.Table:
    """The existing `pairs`, extended by those of `queries`."""
    device = _require_model(options)
    candidates, references = load_thumbnails(queries), load_thumbnails(test)
    forced_pairs = _find_identical_pairs(queries, test)
    identical_keys = forced_pairs[:, 0] * len(test) + forced_pairs[:, 1]
    if options.exhaustive:
        nearest_pairs = _find_nearest_pairs(candidates, references, options.device)
        forced_pairs = np.concatenate([forced_pairs, nearest_pairs])
    blocks = matcher.split_references(len(references))
    chunks = split_into_slices(len(candidates), _CHUNK_ROWS)
    searches = (PairSearch(candidates, references, b, forced_pairs, options) for b in blocks)
    results = chain.from_iterable(map_tasks(search, chunks, device) for search in searches)
    tables = [pairs]
    for columns in track_batches("Looking for copies", chunks * len(blocks), results):
        candidate, reference = columns.pop("candidate"), columns.pop("reference")
        columns["identical"] = np.isin(candidate * len(test) + reference, identical_keys)
        columns["score"] = np.where(columns["identical"], 1, columns["score"])
        content, test_content = queries.hashes.take(candidate), test.hashes.take(reference)
        tables.append(pa.table({"content_sha256": content, "test_sha256": test_content, **columns}))
    pairs = pa.concat_tables(tables, promote_options="permissive")
    return _drop_displaced_pairs(pairs) if options.exhaustive else pairs


def find_image_links(
    queries: UniqueContentRows, rows: UniqueContentRows, min_score: float, options: DetectorOptions
) -> pa.Table:
    """`queries` must be a subset of `rows`."""
    device, images = _require_model(options), load_thumbnails(rows)
    search = LinkSearch(copy_index.NearDuplicateIndex(images), images, options, min_score)
    indices = pc.index_in(queries.hashes, rows.hashes).to_numpy().astype(np.int64)
    chunks = split_into_slices(len(indices), copy_index.SEARCH_BATCH_SIZE)
    results = map_tasks(search, [indices[chunk] for chunk in chunks], device)
    links = np.hstack(list(track_batches("Looking for copies", chunks, results)))
    return pa.table([rows.hashes.take(side) for side in links], ["content_sha256", "test_sha256"])


def _require_model(options: DetectorOptions) -> str:
    """Report a missing model before the search starts. Returns the device that tasks need."""
    return "cpu" if load_embedder(options.embed, options.device) is None else options.device


@dataclass
class PairSearch:
    """Matches with one block of references, including the (P, 2) `forced_pairs` in that block."""

    candidates: RowArray
    references: RowArray
    block: slice
    forced_pairs: np.ndarray
    options: DetectorOptions

    def __call__(self, rows: slice) -> dict[str, np.ndarray]:
        starts, stops = (rows.start, self.block.start), (rows.stop, self.block.stop)
        is_inside = ((self.forced_pairs >= starts) & (self.forced_pairs < stops)).all(axis=1)
        forced_pairs = self.forced_pairs[is_inside] - starts
        pixels, references = self.candidates[rows], self._reference_pixels
        matches = self._matcher.find_matches(pixels, MIN_STORED_SCORE, forced_pairs)
        embedding = self._scorer.compute_similarity(matches, pixels)

        def compute_metrics(batch: slice) -> np.ndarray:
            images = pixels[matches.candidate[batch]], references[matches.reference[batch]]
            return np.stack([compute_paired_l2(*images), compute_paired_ssim(*images)])

        parts = map_batches(compute_metrics, len(matches), _METRIC_BATCH_SIZE)
        l2, ssim = np.concatenate([np.empty((2, 0)), *parts], axis=1)
        return {
            "candidate": matches.candidate + rows.start,
            "reference": matches.reference + self.block.start,
            "l2": l2,
            "ssim": ssim,
            "score": matches.compute_scores(embedding).astype(np.float64),
            "detail": matches.detail,
            "layout": matches.layout,
            "richness": matches.texture_score,
            "crowding": matches.kth_neighbor_similarity,
            "embedding": embedding,
            "mirrored": matches.mirrored == 1,
        }

    @cached_property
    def _reference_pixels(self) -> np.ndarray:
        return self.references[self.block]

    @cached_property
    def _matcher(self) -> matcher.NearDuplicateMatcher:
        return matcher.NearDuplicateMatcher(self._reference_pixels, is_faiss_usable())

    @cached_property
    def _scorer(self) -> EmbeddingScorer:
        embed = load_embedder(self.options.embed, self.options.device)
        return EmbeddingScorer(embed, self._reference_pixels)


@dataclass
class LinkSearch:
    index: copy_index.NearDuplicateIndex
    images: RowArray
    options: DetectorOptions
    min_score: float

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        """(2, P): one of `indices`, and a near-duplicate of that image."""
        # An embedding rarely adds over 0.3 to a score, and weaker pairs would dominate the time.
        matches = self.index.find_matches(indices, max(self.min_score - 0.3, MIN_STORED_SCORE))
        scores = matches.compute_scores(self._scorer.compute_similarity(matches, self.images))
        return np.stack([matches.candidate, matches.reference])[:, scores >= self.min_score]

    @cached_property
    def _scorer(self) -> EmbeddingScorer:
        return EmbeddingScorer(load_embedder(self.options.embed, self.options.device), self.images)


@dataclass
class ExhaustiveSearch:
    candidates: RowArray
    references: RowArray
    device: str

    def __call__(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """(2, references, k) indices and distances of the nearest `rows`, by l2 and by -SSIM."""
        from candidate_data.methods.compute.devices import select_device
        from candidate_data.methods.similarity import exhaustive_gpu

        device, images = select_device(self.device), (self._queries, self.candidates[rows])
        if device.type == "cuda":
            l2 = exhaustive_gpu.rank_by_l2(*images, device)
            ssim = exhaustive_gpu.rank_by_ssim(*images, device)
        else:
            l2, ssim = exhaustive.rank_by_l2(*images), exhaustive.rank_by_ssim(*images)
        indices = np.stack([l2.indices, ssim.indices]) + rows.start
        return indices, np.stack([l2.values, -ssim.values])

    @cached_property
    def _queries(self) -> np.ndarray:
        return self.references[:]


def _find_identical_pairs(queries: UniqueContentRows, test: UniqueContentRows) -> np.ndarray:
    """(P, 2) int64 candidate and reference, with the same pixels or from the same file."""
    same_files, indices = find_same_file_pairs(queries.snapshot, test.snapshot), []
    for rows, name in ((queries, "content_sha256"), (test, "test_sha256")):
        hashes = pa.chunked_array([*test.hashes.chunks, *same_files[name].chunks], TEXT)
        indices.append(pc.fill_null(pc.index_in(hashes, rows.hashes), -1).to_numpy())
    return np.column_stack(indices)[indices[0] >= 0].astype(np.int64)


def _find_nearest_pairs(candidates: RowArray, references: RowArray, device: str) -> np.ndarray:
    """(P, 2) candidate and reference: each reference's top 100 by l2 and by SSIM."""
    chunk_size = np.clip(_CHUNK_PAIRS // len(references), 2048, 4 * _CHUNK_ROWS)
    chunks = split_into_slices(len(candidates), int(chunk_size))
    indices = distances = np.empty((2, len(references), 0), np.int64)
    results = map_tasks(ExhaustiveSearch(candidates, references, device), chunks, device)
    for new_indices, new_distances in track_batches("Comparing every pair", chunks, results):
        distances = np.dstack([distances, new_distances])
        best = distances.argsort(kind="stable")[..., : exhaustive.TOP_K]
        distances = np.take_along_axis(distances, best, 2)
        indices = np.take_along_axis(np.dstack([indices, new_indices]), best, 2)
    return np.column_stack([indices.ravel(), np.indices(indices.shape)[1].ravel()])


def _drop_displaced_pairs(pairs: pa.Table) -> pa.Table:
    """Drop the pairs below `MIN_STORED_SCORE` that are no longer in a top 100."""
    test = pc.dictionary_encode(pairs["test_sha256"].combine_chunks()).indices.to_numpy()
    l2, ssim, score = (pairs[name].to_numpy() for name in ("l2", "ssim", "score"))
    rank = np.minimum(matcher.rank_in_groups(test, -l2), matcher.rank_in_groups(test, ssim))
    return pairs.filter((rank < exhaustive.TOP_K) | (score >= MIN_STORED_SCORE))
