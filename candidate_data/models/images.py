"""Image models: the network, input size and schedule for the data and the device."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from candidate_data.dataset.rows import Rows
from candidate_data.errors import CandidateDataError, InputError
from candidate_data.images import decode_thumbnail
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.fitting import config as configs
from candidate_data.methods.fitting import transforms
from candidate_data.methods.fitting.transforms import CENTRE_CROP_FRACTION, ImageTransform
from candidate_data.methods.networks import ARCHITECTURES, build_network
from candidate_data.models import custom_network
from candidate_data.models.model import Model
from candidate_data.models.options import OFFLINE_HINT, TrainingOptions

SMALL_IMAGE_PX = 64  # Up to this side, images get the CIFAR recipe; above it, the ImageNet one.
IMAGENET_PX = 224
CPU_PRETRAINED_PX = 112  # A whole number of patches, at 14 px or 16.
CPU_IMAGE_BUDGET = 500_000  # 32 px images a run: about three minutes of resnet9 on two cores.
CPU_PRETRAINED_IMAGE_BUDGET = 50_000
DECODED_CACHE_BYTES = 2 * 2**30
HALF_BATCH_MODELS = ("densenet", "pyramidnet")
GPU_DEFAULT_MODEL = "dinov2-small"
SMALL_IMAGE_PRETRAINED_PX = 154  # Enlarging a small image further costs more than it gains.
# Peak learning rates of fine-tuning, at batch 64.
TRANSFORMER_LEARNING_RATE, CONVOLUTIONAL_LEARNING_RATE = 1.5e-5, 1e-3
HEAD_RATE_SCALE = 30.0
GPU_FINE_TUNING_BATCH_SIZE = 128


@dataclass(frozen=True)
class ImageModel(Model):
    """The field names are keys of run.json."""

    view: ImageTransform
    stored_size: int  # The side of the square that `view` receives.
    own_identity: str | None = None  # The fingerprint of a custom network.

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "network": None, "view": asdict(self.view)}

    def load_inputs(self, rows: Rows) -> Matrix:
        size = self.stored_size
        if size <= SMALL_IMAGE_PX or len(rows) * size * size * 3 <= DECODED_CACHE_BYTES:
            return rows.snapshot.load_pixels(rows.frame, size)
        return self.compute_inputs(rows.snapshot.get_blobs(rows.frame).verify_shards())

    def compute_inputs(self, contents: Sequence[bytes]) -> Matrix:
        return DecodedImages(contents, self.stored_size)


@dataclass(frozen=True)
class DecodedImages:
    """Decodes on each read: 1.45 million images at 256 px would fill 285 GB."""

    blobs: Sequence[bytes]
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.blobs), self.size, self.size, 3

    def __len__(self) -> int:
        return len(self.blobs)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([decode_thumbnail(self.blobs[row], self.size) for row in rows.tolist()])


def select_model(
    options: TrainingOptions, rows: Rows, class_count: int, device: torch.device
) -> tuple[ImageModel, configs.TrainingConfig]:
    """The caller applies the options for the batch size, learning rate and stopping."""
    if options.frozen is not None:
        raise InputError("--frozen and --fine-tune are for text. For images, see --pretrained.")
    if (options.input_size or 32) < 32:
        raise InputError(f"--input-size must be 32 at least for images, not {options.input_size}.")
    side = int(np.median(np.minimum(rows.frame["width"], rows.frame["height"])))
    is_gpu = device.type == "cuda"
    model = _build_model(options, side, class_count, is_gpu)
    epochs = options.epochs or _get_default_epoch_count(model, len(rows), is_gpu)
    if options.recipe == "robust":
        config = configs.build_robust_config(epochs, cleaned=options.cleans_labels)
    else:
        config = configs.build_paper_config(epochs, 128 if model.name in HALF_BATCH_MODELS else 256)
    if model.pretrained_name:
        learning_rate = CONVOLUTIONAL_LEARNING_RATE
        if hasattr(model.network, "patch_embed"):
            learning_rate = TRANSFORMER_LEARNING_RATE
            config = replace(config, head_rate_scale=HEAD_RATE_SCALE)
        config = configs.build_fine_tuning_config(config, learning_rate)
        config = config.scale_to_batch_size(GPU_FINE_TUNING_BATCH_SIZE) if is_gpu else config
    return model, config


def _build_model(options: TrainingOptions, side: int, class_count: int, is_gpu: bool) -> ImageModel:
    if custom_network.is_custom_model(options.model):
        if options.pretrained:
            raise InputError("--pretrained needs a model name, but --model is a custom network.")
        network = custom_network.build_custom_network(options.model, class_count, options.seed)
        size = options.input_size or min(max(side, 32), IMAGENET_PX)
        model = _add_transform("own", network, size, side)
        return replace(model, own_identity=custom_network.fingerprint_network(network))
    name, is_pretrained = _normalize_model_name(options.model or ""), options.pretrained
    if is_pretrained is None:
        is_pretrained = is_gpu and options.model is None and options.cleans_labels
    if is_pretrained:
        name = name or (GPU_DEFAULT_MODEL if is_gpu else "resnet18")
        return _load_pretrained_model(name, options, side, class_count, is_gpu)
    gpu_default = "resnet50" if side > SMALL_IMAGE_PX else "resnet18"
    name = name or (gpu_default if is_gpu else "resnet9")
    if name not in ARCHITECTURES:
        raise InputError(
            f"There is no model {name!r}. Use one of {', '.join(ARCHITECTURES)}, "
            "a timm name with --pretrained, or file.py:factory."
        )
    size = min(max(side, 32), SMALL_IMAGE_PX)
    if name == "resnet50":
        size = min(max(round(side * CENTRE_CROP_FRACTION), SMALL_IMAGE_PX), IMAGENET_PX)
    network = build_network(name, class_count, options.seed)
    return _add_transform(name, network, options.input_size or size, side)


def _load_pretrained_model(
    name: str, options: TrainingOptions, side: int, class_count: int, is_gpu: bool
) -> ImageModel:
    size = IMAGENET_PX if is_gpu else CPU_PRETRAINED_PX
    if is_gpu and name == GPU_DEFAULT_MODEL and side <= SMALL_IMAGE_PX:
        size = SMALL_IMAGE_PRETRAINED_PX
    size = options.input_size or size
    try:
        network, timm_name = _build_timm_network(name, size, class_count, options.seed, True)
    except CandidateDataError as error:
        if options.pretrained:
            raise
        raise CandidateDataError(
            f"{error} On a GPU, `train` fine-tunes it by default. {OFFLINE_HINT}"
        ) from error
    return _add_transform(name, network, size, side, timm_name)


def _normalize_model_name(name: str) -> str:
    """Accepts variants such as `resnet-18` and `shake_shake`."""
    names = {re.sub("[-_ ]", "", name): name for name in ARCHITECTURES}
    names |= {"densenetbc": "densenet", "pyramidnet110": "pyramidnet"}
    return names.get(re.sub("[-_ ]", "", name), name)


def _add_transform(
    name: str, network: nn.Module, size: int, side: int, timm_name: str | None = None
) -> ImageModel:
    """`size` is the network's input size, and `side` the median short side of the images."""
    if min(size, side) > SMALL_IMAGE_PX:
        view = ImageTransform(size, "crop", transforms.IMAGENET_MEAN, transforms.IMAGENET_STD)
        stored_size = min(side, round(size / CENTRE_CROP_FRACTION))
    else:
        view = ImageTransform(size, "shift", transforms.CIFAR_MEAN, transforms.CIFAR_STD)
        stored_size = min(size, max(side, 32))
    if timm_name:
        timm_config: Any = network.pretrained_cfg
        view = replace(view, mean=timm_config["mean"], std=timm_config["std"])
    return ImageModel(name, network, view, timm_name, stored_size)


def _get_default_epoch_count(model: ImageModel, row_count: int, is_gpu: bool) -> int:
    if model.pretrained_name:
        return 10 if is_gpu else min(max(round(CPU_PRETRAINED_IMAGE_BUDGET / row_count), 2), 10)
    if is_gpu:
        return 90 if model.name == "resnet50" else 50
    return min(max(round(CPU_IMAGE_BUDGET * (32 / model.view.size) ** 2 / row_count), 10), 50)


def _build_timm_network(
    name: str, size: int, class_count: int, seed: int, is_pretrained: bool
) -> tuple[nn.Module, str]:
    import timm  # Takes seconds, so other models do not import it.

    from candidate_data.embeddings.image_encoder import MODELS, load_timm_model

    timm_name = MODELS.get(name, (name,))[0]
    if not timm.is_model(timm_name):
        raise InputError(
            f"There are no published weights for {name!r}. With --pretrained, use one of "
            f"{', '.join(MODELS)}, or a timm name."
        )
    factory = partial(load_timm_model, timm_name, size, pretrained=is_pretrained)
    return build_network(factory, class_count, seed), timm_name


def restore_model(saved: dict[str, Any], class_count: int, custom_model: object) -> ImageModel:
    normalization = {key: tuple(saved["view"][key]) for key in ("mean", "std")}
    view = ImageTransform(**saved["view"] | normalization)
    if saved["own_identity"]:
        # A run directory is untrusted input, so it never names code to import.
        if not custom_network.is_custom_model(custom_model):
            raise InputError("This run trained a custom network. Give it again with --model.")
        network = custom_network.build_custom_network(custom_model, class_count, seed=0)
    elif timm_name := saved["pretrained_name"]:
        network, _ = _build_timm_network(timm_name, view.size, class_count, 0, False)
    else:
        network = build_network(saved["name"], class_count)
    return ImageModel(**{**saved, "network": network, "view": view})
