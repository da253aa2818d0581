"""Training and prediction, for `train`, `predict` and the experiments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from candidate_data.dataset.rows import Rows
from candidate_data.dataset.runs import WEIGHTS_FILE, Run, translate_read_errors
from candidate_data.errors import InputError
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.fitting import distributed, loop
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.step import CompileMode
from candidate_data.models import images, text
from candidate_data.models.model import Model


@dataclass(frozen=True)
class Classifier:
    model: Model
    classes: list[str]
    device: torch.device

    @classmethod
    def from_run(cls, run: Run, custom_model: object, device: torch.device) -> Self:
        saved, classes = run.summary["network"], run.summary["classes"]
        if run.summary["kind"] == "text":
            model: Model = text.restore_model(saved, len(classes), device)
        else:
            model = images.restore_model(saved, len(classes), custom_model)
        with translate_read_errors(run.path / WEIGHTS_FILE, SafetensorError) as file:
            weights = load_file(file)
        try:
            model.network.load_state_dict(weights)
        except RuntimeError:
            raise InputError(
                f"The weights of {run.path.name} do not fit --model. Give the one that it trained."
            ) from None
        return cls(model, classes, device)

    def load_examples(self, *parts: Rows) -> Examples:
        """The concatenation of `parts`, which may come from different datasets."""
        inputs = [self.model.load_inputs(rows) for rows in parts if len(rows)]
        labels = np.concatenate([rows.get_label_indices(self.classes) for rows in parts])
        return Examples(inputs[0] if len(inputs) == 1 else ConcatenatedInputs(inputs), labels)

    def fit_examples(
        self,
        examples: Examples,
        config: TrainingConfig,
        checkpoints: loop.CheckpointStore,
        holdout: Sequence[Rows],
        clean_subset: Rows | None,
        test: Rows | None,
        compile_mode: CompileMode = False,
        on_epoch: Callable[[loop.EpochResult], None] = lambda epoch: None,
    ) -> loop.FitResult:
        """Train in place. `test` is scored after each epoch, and does not affect stopping."""
        with distributed.run_rank_zero_first():
            holdout_examples = self.load_examples(*holdout) if holdout else None
            clean_examples = self.load_examples(clean_subset) if clean_subset else None
            watched = {"test": self.load_examples(test)} if test else {}
        return loop.fit(
            self.model.network,
            examples,
            config,
            view=self.model.view,
            holdout=holdout_examples,
            clean_subset=clean_examples,
            watch=watched,
            device=self.device,
            compiled=compile_mode,
            checkpoints=checkpoints,
            on_epoch=on_epoch,
        )

    def predict_labels(self, inputs: Matrix) -> pd.DataFrame:
        """The `predicted` class of each input, and its probability as `confidence`."""
        model = self.model
        batches = loop.iterate_probabilities(model.network, inputs, model.view, self.device)
        maxima = [(batch.argmax(axis=1), batch.max(axis=1)) for batch in batches]
        indices, confidence = map(np.concatenate, zip(*maxima, strict=True))
        predicted = pd.Index(self.classes)[indices]
        return pd.DataFrame({"predicted": predicted, "confidence": confidence})


@dataclass(frozen=True)
class ConcatenatedInputs:
    parts: Sequence[Matrix]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.parts[0].shape[1:]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        starts = np.cumsum([0, *map(len, self.parts)])
        part_indices = np.searchsorted(starts, rows, side="right") - 1
        offsets = rows - starts[part_indices]
        values = [self.parts[n][offsets[part_indices == n]] for n in np.unique(part_indices)]
        return np.concatenate(values)[np.argsort(np.argsort(part_indices, kind="stable"))]
