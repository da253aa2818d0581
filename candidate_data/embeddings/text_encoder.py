"""Pretrained text models: tokens, and frozen embeddings. Importing this module imports torch."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from candidate_data.errors import CandidateDataError
from candidate_data.methods.compute import devices
from candidate_data.methods.compute.device_memory import MicroBatcher
from candidate_data.methods.compute.random_state import isolate_random_state
from candidate_data.methods.linear_head import LinearHead

PADDING_ID = -1
_CPU_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 65_536
# No token is this long on average, so the rest of a huge text need not be tokenised.
_CHARACTERS_PER_TOKEN = 32


class TextEncoder(nn.Module):
    """(B, T) token ids, padded with PADDING_ID, to the (B, width) mean of the last layer."""

    def __init__(self, model: str, max_tokens: int) -> None:
        super().__init__()
        self._tokenizer, self.transformer = _load_transformer(model)
        # The pooler gets no gradient, and DDP fails if such a parameter is trainable.
        if (pooler := getattr(self.transformer, "pooler", None)) is not None:
            pooler.requires_grad_(False)
        self.width: int = self.transformer.config.hidden_size
        self.max_tokens = min(max_tokens, self._tokenizer.model_max_length)

    def tokenize_texts(self, texts: Sequence[str]) -> np.ndarray:
        """(N, max_tokens) int32 ids of the start of each text."""
        ids = np.full((len(texts), self.max_tokens), PADDING_ID, np.int32)
        for start in range(0, len(texts), 4096):
            limit = self.max_tokens * _CHARACTERS_PER_TOKEN
            prefixes = [" ".join(text.split())[:limit] for text in texts[start : start + 4096]]
            encoded = self._tokenizer(prefixes, truncation=True, max_length=self.max_tokens)
            for row, values in enumerate(encoded["input_ids"], start):
                ids[row, : len(values)] = values
        return ids

    def forward(self, ids: Tensor) -> Tensor:
        ids = ids[:, : int((ids != PADDING_ID).sum(dim=1).max())].long()
        attention_mask = ids != PADDING_ID
        states = self.transformer(input_ids=ids.clamp(min=0), attention_mask=attention_mask)
        weights = attention_mask / attention_mask.sum(dim=1, keepdim=True)
        return (states.last_hidden_state.float() * weights[..., None]).sum(dim=1)

    @torch.inference_mode()
    def embed_tokens(self, ids: np.ndarray) -> np.ndarray:
        """(N, width) float32, in batches of similar length to minimise padding."""
        device = next(self.eval().parameters()).device
        batch_tokens = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
        lengths = (ids != PADDING_ID).sum(axis=1)
        embeddings = np.empty((len(ids), self.width), np.float32)
        pending_rows, batcher = np.argsort(-lengths, kind="stable"), MicroBatcher()
        while len(pending_rows):
            batch_size = max(1, batch_tokens // lengths[pending_rows[0]])
            rows, pending_rows = np.split(pending_rows, [batch_size])
            batch = torch.from_numpy(ids[rows]).to(device)
            embeddings[rows] = batcher.apply_in_parts(self, batch).cpu().numpy()
        return embeddings


def build_text_classifier(model: str, max_tokens: int, class_count: int) -> nn.Module:
    """Token ids to logits, with all weights trainable."""
    encoder = TextEncoder(model, max_tokens)
    return nn.Sequential(encoder, LinearHead(encoder.width, class_count))


class TextEmbedder:
    """Texts to (N, D) float32 embeddings, from a frozen model."""

    def __init__(self, model: str, max_tokens: int, device: torch.device) -> None:
        dtype = devices.select_compute_dtype(device)
        weight_dtype, self._autocast_dtype = devices.split_inference_dtype(dtype)
        self._encoder = TextEncoder(model, max_tokens).to(device, weight_dtype)
        self._device = device

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        with devices.autocast(self._device, self._autocast_dtype):
            return self._encoder.embed_tokens(self._encoder.tokenize_texts(texts))


@isolate_random_state()  # A layer that the checkpoint lacks draws initial weights.
def _load_transformer(model: str) -> tuple[Any, Any]:
    try:
        import transformers
    except ImportError:
        raise CandidateDataError(
            "Text models need the text extra: pip install 'candidate-data[text]'."
        ) from None
    # It would report the unused language-model head as a warning.
    transformers.logging.set_verbosity(logging.ERROR)
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        return tokenizer, transformers.AutoModel.from_pretrained(model, use_safetensors=True)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise CandidateDataError(
            f"Could not load the text model {model}: {cause} It is downloaded once from "
            "Hugging Face: check the name and the connection, or point HF_HOME at a cache with it."
        ) from error
