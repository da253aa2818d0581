"""Baseline duplicate detectors. Each scores every training image by its best match."""

from collections.abc import Callable

import faiss
import imagehash
import numpy as np
import timm
import torch
from PIL import Image

from candidate_data.embeddings.image_encoder import ImageEmbedder


def flatten_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(len(pixels), -1).astype(np.float32) / 255


def compute_phash(pixels: np.ndarray) -> np.ndarray:
    """As 0 and 1, so that squared l2 is the Hamming distance."""
    return np.array([imagehash.phash(Image.fromarray(x)).hash.ravel() for x in pixels], np.float32)


def load_mobilenet_224() -> Callable[[np.ndarray], np.ndarray]:
    """The stock timm model in float32, channels-last, in batches that suit the cache."""
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=0)
    model = model.eval().to(memory_format=torch.channels_last)
    mean, std = (255 * torch.tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

    @torch.inference_mode()
    def embed(pixels: np.ndarray) -> np.ndarray:
        features = []
        for batch in torch.from_numpy(pixels).permute(0, 3, 1, 2).split(16):
            batch = torch.nn.functional.interpolate(batch, 224, mode="bicubic", antialias=True)
            features.append(model((batch - mean) / std))
        return torch.cat(features).numpy()

    return embed


# Name -> a factory of the feature function, and whether features are compared by cosine.
PEERS = {
    "l2": (lambda: flatten_pixels, False),
    "phash": (lambda: compute_phash, False),
    "mobilenetv3-small-224": (load_mobilenet_224, True),
    "dinov2-small-98": (lambda: ImageEmbedder("dinov2-small", 98), True),
}


def score_best_matches(train: np.ndarray, test: np.ndarray, cosine: bool) -> np.ndarray:
    """Higher is more suspect."""
    if cosine:
        train, test = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (train, test))
    index = faiss.IndexFlatL2(test.shape[1])
    index.add(test)
    return -index.search(train, 1)[0][:, 0]
