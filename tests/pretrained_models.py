"""The pretrained models that tests load. Run this file to download them."""

from huggingface_hub import snapshot_download, try_to_load_from_cache

MODELS = (
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/vit_small_patch14_dinov2.lvd142m",
    "timm/resnet18.a1_in1k",
    "distilbert/distilbert-base-uncased",
)


def is_cached(name):
    return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)


if __name__ == "__main__":
    for model in MODELS:
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
