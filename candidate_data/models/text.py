"""Text models: DistilBERT, fine-tuned on a GPU and frozen under a linear head on a CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from candidate_data.dataset.rows import Rows
from candidate_data.embeddings.cache import embed_rows, resolve_text_model, to_float16
from candidate_data.embeddings.text_encoder import TextEmbedder, TextEncoder, build_text_classifier
from candidate_data.errors import InputError
from candidate_data.methods import linear_head
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.transforms import IdentityTransform
from candidate_data.methods.linear_head import LinearHead
from candidate_data.models.model import Model
from candidate_data.models.options import TrainingOptions

_SCALING_ROW_COUNT = 10_000


@dataclass(frozen=True)
class TextModel(Model):
    """If the encoder is frozen, `network` is only the linear head, and its inputs embeddings."""

    pretrained_name: str
    max_tokens: int
    device: torch.device

    def to_json(self) -> dict[str, Any]:
        head = next(part for part in self.network.modules() if isinstance(part, LinearHead))
        values = {"pretrained_name": self.pretrained_name, "tokens": self.max_tokens}
        return values | {"frozen": head is self.network, "width": len(head.mean)}

    def load_inputs(self, rows: Rows) -> Matrix:
        if isinstance(self.network, LinearHead):
            name, device = self.pretrained_name, str(self.device)
            return embed_rows(rows.snapshot, rows.frame, name, self.max_tokens, device)
        return self.compute_inputs(rows.snapshot.get_texts(rows.frame))

    def compute_inputs(self, contents: Sequence[str]) -> Matrix:
        if isinstance(self.network, LinearHead):
            return to_float16(self._embedder(contents))
        encoder = next(part for part in self.network.children() if isinstance(part, TextEncoder))
        return encoder.tokenize_texts(contents)

    @cached_property
    def _embedder(self) -> TextEmbedder:
        return TextEmbedder(self.pretrained_name, self.max_tokens, self.device)


def select_model(
    options: TrainingOptions, rows: Rows, class_count: int, device: torch.device
) -> tuple[Model, TrainingConfig]:
    if not isinstance(options.model, str | None):
        raise InputError("For text, --model is distilbert, minilm or a Hugging Face model's name.")
    name, max_tokens = resolve_text_model(options.model, options.input_size)
    head, is_frozen = None, options.frozen
    if is_frozen is None:
        is_frozen = device.type == "cpu" and not options.pretrained
    if is_frozen:
        sample = rows.frame.iloc[:: max(1, len(rows) // _SCALING_ROW_COUNT)]
        embeddings = embed_rows(rows.snapshot, sample, name, max_tokens, str(device))[:]
        head = LinearHead.from_embeddings(embeddings, class_count)
    config = linear_head.LINEAR_HEAD_CONFIG if is_frozen else linear_head.FINE_TUNING_CONFIG
    config = replace(config, epochs=options.epochs or config.epochs)
    if options.recipe == "robust":
        config = replace(config, schedule="one-cycle")
    return _build_model(name, max_tokens, class_count, head, device), config


def restore_model(saved: dict[str, Any], class_count: int, device: torch.device) -> Model:
    head = LinearHead(saved["width"], class_count) if saved["frozen"] else None
    return _build_model(saved["pretrained_name"], saved["tokens"], class_count, head, device)


def _build_model(
    name: str, max_tokens: int, class_count: int, head: nn.Module | None, device: torch.device
) -> Model:
    network = head or build_text_classifier(name, max_tokens, class_count)
    short_name = name.rpartition("/")[2] + ("-frozen" if head else "")
    return TextModel(short_name, network, IdentityTransform(), name, max_tokens, device)
