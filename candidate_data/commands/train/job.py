"""The inputs of a run, resolved before its first step."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import torch

from candidate_data.commands.train.options import TrainOptions
from candidate_data.commands.train.sources import MatchedSet, load_sources
from candidate_data.commands.train.split import Split, get_usable_rows, split_rows
from candidate_data.dataset import Dataset, compute_fingerprint
from candidate_data.dataset.frames import get_duplicate_groups, hash_rows
from candidate_data.embeddings.cache import DEFAULT_IMAGE_MODEL, embed_rows, resolve_text_model
from candidate_data.errors import CandidateDataError, InputError
from candidate_data.methods.compute import devices
from candidate_data.methods.compute.matrices import LazyMatrix, Matrix
from candidate_data.methods.fitting.class_probabilities import ClassProbabilityBuffer
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.cuda_graphs import is_capturable
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.distributed import get_world_size
from candidate_data.methods.fitting.step import CompileMode
from candidate_data.methods.fitting.trainer import count_outputs
from candidate_data.methods.labels.relabelling import compute_soft_targets
from candidate_data.models import images, text
from candidate_data.models.classifier import Classifier
from candidate_data.models.options import OFFLINE_HINT

METHOD_VERSION = 4
# In 32 px images. Compiling takes about a minute, and saves about a third of the rest.
COMPILE_MIN_IMAGE_COUNT = 3_000_000
SHORT_RUN_EPOCHS = 25
SHORT_RUN_EMBEDDING_PX = 98


@dataclass(frozen=True)
class TrainingJob(Classifier):
    options: TrainOptions
    split: Split
    test: MatchedSet | None
    config: TrainingConfig

    @property
    def embedding_model(self) -> str | None:
        """The pretrained model that cleans the labels."""
        if not self.options.cleans_labels:
            return None
        if isinstance(self.model, text.TextModel):
            return resolve_text_model(self.options.embed or self.model.pretrained_name, None)[0]
        return self.options.embed or DEFAULT_IMAGE_MODEL

    @property
    def _embedding_size(self) -> int | None:
        """Smaller than `audit`'s where that would cost over twice as much as the training."""
        if isinstance(self.model, text.TextModel):
            return self.options.input_size
        if self.embedding_model != DEFAULT_IMAGE_MODEL or self.model.name != "resnet9":
            return None
        is_short = self.config.epochs * self._relative_side**2 < SHORT_RUN_EPOCHS
        return SHORT_RUN_EMBEDDING_PX if is_short and self.device.type != "cuda" else None

    @property
    def _relative_side(self) -> float:
        return self.model.view.size / 32 if isinstance(self.model, images.ImageModel) else 0

    @property
    def compile_mode(self) -> CompileMode:
        if self.options.compile is not None:
            return self.options.compile
        # A static network gets fused kernels and a CUDA graph, with no time spent compiling.
        model = self.model
        if self.device.type != "cuda" or is_capturable(model.network, model.view, self.device):
            return False
        image_count = len(self.split.train) * self.config.epochs * self._relative_side
        return "auto" if image_count / get_world_size() >= COMPILE_MIN_IMAGE_COUNT else False

    @cached_property
    def inputs_hash(self) -> str:
        """Equal for two jobs only if one may resume or reuse the other's run."""
        split, is_fast = self.split, devices.are_fast_paths_enabled(self.device)
        sets = (split.train, split.holdout, split.clean_subset, self.test and self.test.rows)
        return compute_fingerprint(
            METHOD_VERSION,
            [rows and hash_rows(rows.frame) for rows in sets],
            self.test and (self.test.name, self.test.left_out),
            self.classes,
            self.model.to_json(),
            asdict(self.config),
            (self.embedding_model, self.options.oracle),
            (self.device.type, is_fast, self.compile_mode, get_world_size()),
        )

    @property
    def name(self) -> str:
        return f"{self.model.name.rpartition('/')[2]}-{self.options.recipe}-{self.inputs_hash[:10]}"

    @property
    def exclusion_counts(self) -> dict[str, int]:
        counts = (Counter(count.left_out) for count in self.split.counts.values())
        return dict(sum(counts, Counter[str]()))

    def load_training_examples(self) -> Examples:
        examples = self.load_examples(self.split.train)
        network = devices.move_to_device(self.model.network, self.device)
        count = count_outputs(network, examples.inputs, self.model.view, self.device)
        if count != len(self.classes):
            raise InputError(
                f"The model has {count} outputs, and the dataset {len(self.classes)} classes. "
                "Change its last layer, or give a function that takes the number of classes."
            )
        targets = self._compute_targets(examples.labels) if self.embedding_model else None
        return replace(examples, targets=targets)

    def _compute_targets(self, labels: np.ndarray) -> Matrix:
        rows, class_count, device = self.split.train, len(self.classes), str(self.device)
        try:
            name, size = self.embedding_model, self._embedding_size
            embeddings = embed_rows(rows.snapshot, rows.frame, name, size, device)
        except CandidateDataError as error:
            raise CandidateDataError(
                f"{error} The robust recipe cleans labels with it. {OFFLINE_HINT}"
            ) from error
        groups, seed = get_duplicate_groups(rows.frame), self.config.seed
        soft_targets = compute_soft_targets(embeddings, labels, class_count, groups, seed, device)
        has_verdict = rows.frame["label_verdict"].notna().to_numpy()

        def apply_verdicts(indices: np.ndarray) -> np.ndarray:
            one_hot = labels[indices, None] == np.arange(class_count)
            return np.where(has_verdict[indices, None], one_hot, soft_targets[indices])

        targets = LazyMatrix((len(labels), class_count), apply_verdicts)
        return ClassProbabilityBuffer.from_matrix(targets, torch.device("cpu")).to_matrix()


def prepare_job(dataset: Dataset, options: TrainOptions) -> TrainingJob:
    snapshot, test, clean = load_sources(dataset, options)
    rows, classes = get_usable_rows(snapshot), snapshot.training_classes
    device = devices.select_device(options.device)
    select_model = text.select_model if snapshot.kind == "text" else images.select_model
    model, config = select_model(options, rows, len(classes), device)
    split = split_rows(rows, clean, options)
    row_count, rank_count = len(split.train), get_world_size()
    if row_count < 2 * rank_count:
        raise InputError(f"{row_count} rows are too few for {rank_count} ranks. Use fewer ranks.")
    if options.batch_size:
        config = config.scale_to_batch_size(options.batch_size)
    else:
        config = config.limit_batch_size(row_count)
    config = replace(
        config,
        learning_rate=options.learning_rate or config.learning_rate,
        stop=options.stop_rule,
        patience=options.patience,
        clean_threshold=options.clean_threshold,
        seed=options.seed,
    )
    return TrainingJob(model, classes, device, options, split, test, config)
