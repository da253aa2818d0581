"""A PyTorch view of a dataset's usable rows."""

from collections.abc import Callable
from typing import Any

import torch.utils.data

from candidate_data.commands.declaration import load_pipeline
from candidate_data.dataset import Dataset
from candidate_data.images import decode_image
from candidate_data.options import StrPath
from candidate_data.test_sets import TestSetManager


class TorchDataset(torch.utils.data.Dataset):
    """(PIL image or text, index into `classes`) for each usable row, in the order of `ids`.

    Checks are brought up to date first, and the rows are then fixed. Workers share no open file.
    """

    def __init__(
        self,
        dataset: Dataset,
        transform: Callable[[Any], Any] | None = None,
        *,
        pipeline: StrPath | None = None,
    ) -> None:
        snapshot = TestSetManager(dataset, load_pipeline(pipeline)).refresh_checks()
        rows = snapshot.usable
        self.classes = [spec.name for spec in snapshot.classes]
        # Arrays, not lists: forked workers would copy every page that holds a reference count.
        self.ids = rows["id"].array
        self.targets = rows["label"].map({n: i for i, n in enumerate(self.classes)}).to_numpy(int)
        self.transform = transform
        self._is_text = snapshot.kind == "text"
        self._contents = (
            rows["text"].array if self._is_text else snapshot.get_blobs(rows).verify_shards()
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        content = self._contents[index] if self._is_text else decode_image(self._contents[index])
        return self.transform(content) if self.transform else content, int(self.targets[index])
