"""Log logits and embeddings from your own training loop, then audit them."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import softmax

from candidate_data.errors import InputError
from candidate_data.methods import label_errors

Method = Literal["default", "embeddings", "confidence-certainty", "confident-learning"]


@dataclass(frozen=True)
class Recording:
    """One entry for each row, in the order first logged. An array that was never logged is None."""

    ids: list[Any]
    labels: np.ndarray
    mean_probabilities: np.ndarray | None
    penultimate_probabilities: np.ndarray | None
    embeddings: np.ndarray | None


class Recorder:
    """Stores three (N, C) arrays and the latest embeddings, for any number of epochs.

    recorder = Recorder()
    recorder.log(ids, labels, logits, embeddings)  # for each batch; tensors or arrays
    suspects = recorder.audit()
    """

    def __init__(self) -> None:
        self._index_by_id: dict[Any, int] = {}
        self._arrays: dict[str, np.ndarray] = {}

    def log(self, ids: Any, labels: Any, logits: Any = None, embeddings: Any = None) -> None:
        """`ids` are integers or strings. Logging an id again starts a new epoch for that row."""
        ids, labels = _to_numpy(ids), _to_numpy(labels)
        matrices = {"logits": logits, "embeddings": embeddings}
        batch = {name: _to_numpy(values) for name, values in matrices.items() if values is not None}
        self._validate_batch(ids, labels, batch)
        indices = self._index_by_id
        rows = np.array([indices.setdefault(id, len(indices)) for id in ids.tolist()], np.intp)
        self._get_array("labels", dtype=np.intp)[rows] = labels
        for name, values in batch.items():
            self._get_array(f"{name}_counts", dtype=np.intp)[rows] += 1
            latest = self._get_array(name, width := values.shape[1:])
            if name == "logits":
                self._get_array("previous_logits", width)[rows] = latest[rows]
                self._get_array("probability_sums", width)[rows] += softmax(values, axis=1)
            latest[rows] = values

    def recording(self) -> Recording:
        if not (ids := list(self._index_by_id)):
            raise InputError("Nothing was logged. Call `log` for each batch first.")
        arrays = {name: self._get_array(name)[: len(ids)] for name in list(self._arrays)}
        for name in ("logits", "embeddings"):
            if name in arrays and (missing := (arrays[f"{name}_counts"] == 0).sum()):
                raise InputError(f"{missing} rows have no {name}. Log them for all rows or none.")
        mean = penultimate = None
        if "logits" in arrays:
            counts = arrays["logits_counts"][:, None]
            mean = arrays["probability_sums"] / counts
            logits = np.where(counts > 1, arrays["previous_logits"], arrays["logits"])
            penultimate = softmax(logits, axis=1)
        return Recording(ids, arrays["labels"], mean, penultimate, arrays.get("embeddings"))

    def audit(self, method: Method = "default") -> pd.DataFrame:
        """A row for each id, most suspect first. An off-topic row has no suggested label."""
        recording = self.recording()
        errors = _find_errors(recording, method)
        suggested = pd.Series(errors.suggested, dtype="Int64")
        columns = {
            "id": recording.ids,
            "label": recording.labels,
            "label_score": errors.score,
            "label_suspect": errors.suspect,
            "suggested_label": suggested.where(errors.suspect & ~errors.off_topic),
            "off_topic": errors.off_topic,
        }
        return pd.DataFrame(columns).sort_values("label_score", kind="stable", ignore_index=True)

    def _validate_batch(
        self, ids: np.ndarray, labels: np.ndarray, batch: dict[str, np.ndarray]
    ) -> None:
        if not batch:
            raise InputError("`logits` and `embeddings` are both None. Pass at least one.")
        if ids.ndim != 1 or labels.shape != ids.shape or labels.dtype.kind not in "iub":
            raise InputError(
                f"`ids` has shape {ids.shape}, and `labels` is {labels.dtype} of shape "
                f"{labels.shape}. Pass one id and one class index for each row of the batch."
            )
        for name, values in batch.items():
            expected = (len(ids), *self._arrays.get(name, values).shape[-1:])
            if values.shape != expected:
                raise InputError(f"`{name}` has shape {values.shape}; expected {expected}.")

    def _get_array(
        self, name: str, row_shape: tuple[int, ...] = (), dtype: type = np.float32
    ) -> np.ndarray:
        """The array `name`, created or grown to hold every row logged so far."""
        array = self._arrays.get(name, np.zeros((0, *row_shape), dtype))
        if len(array) < (row_count := len(self._index_by_id)):
            array = np.concatenate([array, np.zeros((row_count, *array.shape[1:]), array.dtype)])
        self._arrays[name] = array
        return array


def _find_errors(recording: Recording, method: Method) -> label_errors.LabelErrors:
    if method not in get_args(Method):
        raise InputError(f"`method` is {method!r}. Use one of: {', '.join(get_args(Method))}.")
    mean, labels = recording.mean_probabilities, recording.labels
    if method == "embeddings" or (method == "default" and mean is None):
        if recording.embeddings is None:
            raise InputError(f"`method` is {method!r}, which needs embeddings. Pass them to `log`.")
        return label_errors.from_embeddings(recording.embeddings, labels)
    if mean is None or recording.penultimate_probabilities is None:
        raise InputError(f"`method` is {method!r}, which needs logits. Pass them to `log`.")
    if method == "confidence-certainty":
        return label_errors.confidence_certainty(recording.penultimate_probabilities, labels)
    if method == "confident-learning":
        return label_errors.confident_learning(mean, labels)
    return label_errors.from_probabilities(mean, labels)


def _to_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # A torch tensor, on any device and in any precision.
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)
