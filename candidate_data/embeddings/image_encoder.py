"""Image embeddings from pretrained timm models. Importing this module imports torch."""

from itertools import pairwise

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn

from candidate_data.errors import CandidateDataError, InputError
from candidate_data.methods.compute import devices
from candidate_data.methods.compute.device_memory import MicroBatcher
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.compute.random_state import isolate_random_state

# Short name -> timm name, and the input side with the best trade-off of accuracy and CPU time.
MODELS = {
    "mobilenetv3-small": ("mobilenetv3_small_100.lamb_in1k", 128),
    "dinov2-small": ("vit_small_patch14_dinov2.lvd142m", 98),
    "resnet18": ("resnet18.a1_in1k", 128),
    "resnet50": ("resnet50.a1_in1k", 128),
}
_CPU_BATCH_PIXELS = 32 * 128 * 128  # Activations of larger batches fall out of the cache.
_GPU_BATCH_SIZE = 512


class ImageEmbedder:
    """A short name from `MODELS`, or any timm name, as a function from pixels to features."""

    def __init__(self, model: str, size: int | None = None, device: str = "cpu") -> None:
        name, default_size = MODELS.get(model, (model, 224))
        self.size = size or default_size
        self._device = torch.device(device)
        network = load_timm_model(name, self.size)
        # bfloat16 moves MobileNet's features by 1% in cosine and saves only a fifth of the time;
        # it moves DINOv2's by 0.06% and saves two thirds.
        dtype = torch.float32 if "mobilenet" in name else devices.select_compute_dtype(self._device)
        self._weight_dtype, self._autocast_dtype = devices.split_inference_dtype(dtype)
        self._batcher = MicroBatcher()
        config = timm.data.resolve_model_data_config(network)
        self._mean, self._std = (
            255 * torch.tensor(config[key], device=self._device).view(1, 3, 1, 1)
            for key in ("mean", "std")
        )
        _fold_batch_norms(network)
        self._network = devices.move_to_device(network.to(self._weight_dtype), self._device)

    @torch.inference_mode()
    def __call__(self, images: Matrix) -> NDArray[np.float32]:
        """Pooled (N, D) features, not normalised, of uint8 (N, H, W, 3) images of any one size."""
        is_cpu = self._device.type == "cpu"
        step = max(1, _CPU_BATCH_PIXELS // self.size**2) if is_cpu else _GPU_BATCH_SIZE
        if not len(images):
            return self._embed_batch(np.zeros((1, self.size, self.size, 3), np.uint8))[:0]
        starts = range(0, len(images), step)
        return np.concatenate([self._embed_batch(images[start : start + step]) for start in starts])

    def _embed_batch(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        batch = torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2)
        return self._batcher.apply_in_parts(self._compute_features, batch).cpu().numpy()

    def _compute_features(self, batch: Tensor) -> Tensor:
        if batch.shape[2:] != (self.size, self.size):
            # The CPU has a vectorised uint8 resize; other devices need floats.
            batch = batch if self._device.type == "cpu" else batch.float()
            batch = nn.functional.interpolate(batch, self.size, mode="bicubic", antialias=True)
            batch = batch.clamp_(0, 255)
        batch = ((batch - self._mean) / self._std).to(self._weight_dtype)
        batch = batch.contiguous(memory_format=devices.select_memory_format(self._device))
        with devices.autocast(self._device, self._autocast_dtype):
            features: Tensor = self._network(batch)
        return features.float()


@isolate_random_state()  # Layers draw initial weights before the stored ones replace them.
def load_timm_model(
    name: str, size: int, class_count: int = 0, pretrained: bool = True
) -> nn.Module:
    if not timm.is_model(name):
        raise InputError(
            f"Unknown embedding model {name!r}. Use one of {', '.join(MODELS)}, or a timm name."
        )
    try:
        config = timm.get_pretrained_cfg(name)
        has_fixed_size = config is not None and config.fixed_input_size
        options = {"img_size": size} if has_fixed_size else {}
        return timm.create_model(name, pretrained, num_classes=class_count, **options).eval()
    except Exception as error:  # The hub, its HTTP client and safetensors share no base class.
        cause = devices.summarise_error(error)
        raise CandidateDataError(
            f"Could not load the model {name}: {cause} "
            "It is downloaded once from Hugging Face: check the connection, or point HF_HOME "
            "at a cache that holds it."
        ) from error


def _fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into its convolution, in the blocks where timm's order is known."""
    # By name, because timm defines the last three in a private module.
    names = {"MobileNetV3", "InvertedResidual", "DepthwiseSeparableConv", "ConvBnAct"}
    for block in [module for module in network.modules() if type(module).__name__ in names]:
        children = list(block.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
                setattr(block, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(block, norm_name, norm.act)
