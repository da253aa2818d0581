"""The baselines for training speed: an ordinary PyTorch loop over a DataLoader, at batch 256.

    python -m benchmarks.baseline_loop paper|tuned SOURCE EPOCHS

`paper` has the paper's four loader workers and float32. `tuned` loads on all cores and uses bf16
and channels-last. A Parquet SOURCE of 32 px images trains ResNet-18, and like `train` scores a
tenth of the rows every epoch; the paper's second pass over the training set is left out, in its
favour. A dataset directory trains ResNet-50 at 224 px from its shards, with no holdout.
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks import stand_in
from candidate_data import Dataset
from candidate_data.methods import networks
from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.fitting import transforms as batch_transforms
from candidate_data.methods.holdout import draw_holdout


class ImageDataset(torch.utils.data.Dataset):
    def __init__(self, items: Sequence, labels: np.ndarray, steps: list[Callable]) -> None:
        self.items, self.labels, self.transform = items, labels.tolist(), transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.items[index]), self.labels[index]


def load_cifar(path: Path) -> tuple[ImageDataset, ImageDataset]:
    table = pd.read_parquet(path)
    pixels, labels = stand_in.decode_pixels(table), table["label"].to_numpy()
    is_holdout = draw_holdout(labels)
    augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    normalise = [
        transforms.ToTensor(),
        transforms.Normalize(batch_transforms.CIFAR_MEAN, batch_transforms.CIFAR_STD),
    ]
    return (
        ImageDataset(
            pixels[~is_holdout], labels[~is_holdout], [Image.fromarray, *augment, *normalise]
        ),
        ImageDataset(pixels[is_holdout], labels[is_holdout], [Image.fromarray, *normalise]),
    )


def load_photos(path: Path) -> tuple[ImageDataset, None]:
    snapshot = Dataset(path).snapshot()
    steps = [
        io.BytesIO,
        Image.open,
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(batch_transforms.IMAGENET_MEAN, batch_transforms.IMAGENET_STD),
    ]
    labels = snapshot.usable["label"].factorize()[0]
    return ImageDataset(snapshot.get_blobs(snapshot.usable), labels, steps), None


def main(baseline: str, source: str, epoch_count: str) -> None:
    is_tuned, device, is_photos = baseline == "tuned", select_device(), Path(source).is_dir()
    train_images, holdout_images = (load_photos if is_photos else load_cifar)(Path(source))
    options = {
        "batch_size": 256,
        "num_workers": os.cpu_count() if is_tuned else 4,
        "persistent_workers": is_tuned,
        "pin_memory": device.type == "cuda",
    }
    train = DataLoader(train_images, shuffle=True, **options)
    holdout = DataLoader(holdout_images, **options) if holdout_images else []
    memory_format = torch.channels_last if is_tuned else torch.contiguous_format
    network = networks.build_network("resnet50" if is_photos else "resnet18", 10)
    network = network.to(device, memory_format=memory_format)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
    torch.backends.cudnn.benchmark = True

    def compute_logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=is_tuned):
            # On the device, because changing the layout on the host would lose the pinned memory.
            images = images.to(device, non_blocking=True).contiguous(memory_format=memory_format)
            return network(images).float()

    seconds = []
    for _ in range(int(epoch_count)):
        started = time.perf_counter()
        network.train()
        for images, labels in train:
            optimizer.zero_grad()
            targets = labels.to(device, non_blocking=True)
            loss = torch.nn.functional.cross_entropy(compute_logits(images), targets)
            loss.backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            correct = sum(int((compute_logits(x).argmax(1).cpu() == y).sum()) for x, y in holdout)
        outcome = {"loss": loss.item(), "correct": correct}  # This waits for the GPU.
        seconds.append(time.perf_counter() - started)
    with TemporaryFile() as file:
        torch.save(network.state_dict(), file)
    print(json.dumps({"train_rows": len(train_images), "seconds": seconds, **outcome}))


if __name__ == "__main__":
    main(*sys.argv[1:])
