import numpy as np
import pytest
import torch

from candidate_data.embeddings.image_encoder import MODELS, ImageEmbedder, load_timm_model
from candidate_data.errors import InputError
from tests.photos import draw_photo


@pytest.mark.parametrize("name", ["mobilenetv3-small", "dinov2-small"])
def test_features_are_those_of_the_reference_model(pretrained, name):
    embedder = ImageEmbedder(name)
    pixels = np.stack([draw_photo(seed, embedder.size, embedder.size) for seed in range(3)])
    reference = load_timm_model(MODELS[name][0], embedder.size)
    mean, std = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        expected = reference(((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2))
    features = embedder(pixels)
    assert features.dtype == np.float32
    assert torch.cosine_similarity(torch.tensor(features), expected).min() > 0.995
    assert embedder(pixels[:0]).shape == (0, features.shape[1])


def test_an_unknown_model_raises_an_error_that_lists_the_known_ones():
    with pytest.raises(InputError, match="dinov2-small"):
        ImageEmbedder("dino")
