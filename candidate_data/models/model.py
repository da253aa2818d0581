"""The interface that image and text models share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from candidate_data.dataset.rows import Rows
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.fitting.transforms import BatchTransform


@dataclass(frozen=True)
class Model(ABC):
    """A network and its preprocessing. `pretrained_name` names its initial weights."""

    name: str
    network: nn.Module
    view: BatchTransform
    pretrained_name: str | None

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The values that identify the model, and from which `restore_model` rebuilds it."""

    @abstractmethod
    def load_inputs(self, rows: Rows) -> Matrix:
        """The network's inputs for stored rows, through the dataset's cache."""

    @abstractmethod
    def compute_inputs(self, contents: Sequence[Any]) -> Matrix:
        """The network's inputs for encoded images or texts in memory."""
