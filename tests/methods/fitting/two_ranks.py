"""Run under torchrun: trains a linear model, and records which rows this rank saw."""

import json
import socket
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from candidate_data.methods import networks
from candidate_data.methods.fitting import distributed
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.loop import fit

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
ROW_COUNT = 101
CONFIG = TrainingConfig(
    20, 16, 0.05, 0, doubt_labels=True, stop="clean-subset", clean_threshold=0.88
)


def build_torchrun_command():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address_flags = ["--master-addr=127.0.0.1", f"--master-port={listener.getsockname()[1]}"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address_flags]


def train_linear_model():
    features = np.random.default_rng(0).normal(size=(ROW_COUNT, 4))
    numbered = np.column_stack([np.arange(ROW_COUNT), features]).astype(np.float32)
    rows, seen = Examples(numbered, features.argmax(1)), [[]]

    def record_rows(batch, training):
        if training:
            seen[-1] += batch[:, 0].int().tolist()
        return batch[:, 1:]

    network = networks.build_network(lambda class_count: nn.Linear(4, class_count), 4)
    options = {"view": record_rows, "clean_subset": rows, "device": torch.device("cpu")}
    result = fit(network, rows, CONFIG, on_epoch=lambda epoch: seen.append([]), **options)
    weights = network.weight.flatten().tolist()
    return {"seen": seen[:-1], "chosen_epoch": result.chosen_epoch, "weights": weights}


if __name__ == "__main__":
    with distributed.join_process_group(torch.device("cpu")):
        (Path(sys.argv[1]) / f"{distributed.get_rank()}.json").write_text(
            json.dumps(train_linear_model())
        )
