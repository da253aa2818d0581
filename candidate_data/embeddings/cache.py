"""Pretrained embeddings of a dataset's rows, computed once and shared by every stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from candidate_data.dataset import RowArray, Snapshot, compute_fingerprint
from candidate_data.dataset.files import save_array_batches, write_atomically
from candidate_data.embeddings.options import EmbeddingOptions
from candidate_data.errors import CandidateDataError
from candidate_data.methods.compute.matrices import Matrix, select_rows
from candidate_data.progress import track_progress

if TYPE_CHECKING:
    import pandas as pd

    from candidate_data.embeddings.image_encoder import ImageEmbedder

DEFAULT_IMAGE_MODEL = "dinov2-small"
# On 1,200 CIFAR-10 images a linear probe has 80% accuracy at 98 px, and 87% at 154 px.
DEFAULT_IMAGE_SIZE = 154
DEFAULT_TEXT_MODEL = "distilbert"
TEXT_MODELS = {
    "distilbert": "distilbert/distilbert-base-uncased",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
DEFAULT_MAX_TOKENS = 128
_TEXTS_PER_FILE = 512


def load_embeddings(snapshot: Snapshot, rows: "pd.DataFrame", options: EmbeddingOptions) -> Matrix:
    stored = embed_rows(snapshot, rows, options.embed, options.embed_size, options.device)
    return select_rows(stored, np.arange(len(rows))).materialize_if_small()


def resolve_text_model(model: str | None, max_tokens: int | None) -> tuple[str, int]:
    model = model or DEFAULT_TEXT_MODEL
    return TEXT_MODELS.get(model.lower(), model), max_tokens or DEFAULT_MAX_TOKENS


def resolve_model_and_size(
    kind: str, model: str | None, size: int | None
) -> tuple[str, int | None]:
    if kind == "text":
        return resolve_text_model(model, size)
    model = model or DEFAULT_IMAGE_MODEL
    return model, size or (DEFAULT_IMAGE_SIZE if model == DEFAULT_IMAGE_MODEL else None)


def embed_rows(
    snapshot: Snapshot,
    rows: "pd.DataFrame",
    model: str | None = None,
    size: int | None = None,
    device: str = "auto",
) -> RowArray:
    """(N, D) float16 for kept `rows`. Neither torch nor the model loads if all are cached."""
    if snapshot.kind == "text":
        return _embed_texts(snapshot, rows, *resolve_text_model(model, size), device)
    model, size = resolve_model_and_size(snapshot.kind, model, size)
    cache_key, compute = f"embedding-2-{model}-{size}", _LazyImageEmbedder(model, size, device)
    return snapshot.compute_per_image(rows, cache_key, compute, "Embedding images", device)


def _embed_texts(
    snapshot: Snapshot, rows: "pd.DataFrame", model: str, max_tokens: int, device: str
) -> RowArray:
    """Each .npy file has a .keys file, written after it, with the content hashes of its rows."""
    cache_key = f"embedding-1-{model}-{max_tokens}"
    directory = snapshot.cache_dir / "text" / compute_fingerprint(cache_key)
    locations: dict[str, tuple[int, int]] = {}
    files: list[Path] = []
    for keys in sorted(directory.glob("*.keys")):
        if (file := keys.with_suffix(".npy")).exists():
            locations |= {key: (len(files), n) for n, key in enumerate(keys.read_text().split())}
            files.append(file)
    missing = rows[["id", "content_sha256"]].drop_duplicates("content_sha256")
    missing = missing[[key not in locations for key in missing["content_sha256"]]]
    texts = snapshot.get_texts(missing)
    longest_first = np.argsort(-texts.get_byte_lengths(), kind="stable")
    if len(missing):
        from candidate_data.embeddings.text_encoder import TextEmbedder
        from candidate_data.methods.compute.devices import select_device

        embedder = TextEmbedder(model, max_tokens, select_device(device))
    with track_progress("Embedding texts", len(missing)) as bar:
        for start in range(0, len(missing), _TEXTS_PER_FILE):
            batch = longest_first[start : start + _TEXTS_PER_FILE]
            hashes = missing["content_sha256"].iloc[batch].tolist()
            file = directory / f"{compute_fingerprint(hashes)}.npy"
            save_array_batches(file, len(batch), [to_float16(embedder(texts[batch]))])
            with write_atomically(file.with_suffix(".keys")) as temporary:
                temporary.write_text("\n".join(hashes))
            locations |= {key: (len(files), n) for n, key in enumerate(hashes)}
            files.append(file)
            bar.advance(len(batch))
    indices = np.array([locations[key] for key in rows["content_sha256"]])
    return RowArray(files, indices[:, 0], indices[:, 1])


def to_float16(embeddings: np.ndarray) -> np.ndarray:
    if not np.abs(embeddings).max() <= np.finfo(np.float16).max:
        raise CandidateDataError("The model gives NaN or huge values. Try another --embed.")
    return embeddings.astype(np.float16)


@dataclass(frozen=True)
class _LazyImageEmbedder:
    """Pickles as its three fields until first used, so each worker loads the model itself."""

    model: str
    size: int | None
    device: str

    @cached_property
    def _embedder(self) -> "ImageEmbedder":
        from candidate_data.embeddings.image_encoder import ImageEmbedder
        from candidate_data.methods.compute.devices import select_device

        return ImageEmbedder(self.model, self.size, str(select_device(self.device)))

    def __call__(self, images: Sequence[bytes]) -> np.ndarray:
        from candidate_data.images import decode_squares

        return to_float16(self._embedder(decode_squares(images, self._embedder.size)))
