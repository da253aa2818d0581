from functools import partial

import pandas as pd
import pytest
import torch

from candidate_data.dataset.rows import Rows
from candidate_data.models import images
from candidate_data.models.options import TrainingOptions


def build_untrained(build, *arguments):
    return build(*arguments[:-1], is_pretrained=False)


@pytest.mark.parametrize(
    ("device", "side", "options", "expected"),
    [
        ("cpu", 32, {}, ("resnet9", 32, "shift", 10)),
        ("cpu", 256, {}, ("resnet9", 64, "shift", 10)),
        ("cuda", 32, {}, ("dinov2-small", 154, "shift", 10)),
        ("cuda", 256, {}, ("dinov2-small", 224, "crop", 10)),
        ("cuda", 32, {"embed": "none"}, ("resnet18", 32, "shift", 50)),
        ("cuda", 32, {"recipe": "paper"}, ("resnet18", 32, "shift", 50)),
        ("cuda", 32, {"model": "vgg16"}, ("vgg16", 32, "shift", 50)),
        ("cuda", 256, {"pretrained": False}, ("resnet50", 224, "crop", 90)),
    ],
)
def test_defaults_follow_the_data_and_the_device(device, side, options, expected, monkeypatch):
    monkeypatch.setattr(
        images, "_build_timm_network", partial(build_untrained, images._build_timm_network)
    )
    rows = Rows(None, pd.DataFrame({"width": 2 * side, "height": side}, index=range(50_000)))
    with torch.device("meta"):
        model, config = images.select_model(
            TrainingOptions(**options), rows, 10, torch.device(device)
        )
    assert (model.name, model.view.size, model.view.augment, config.epochs) == expected
