"""A loss that is robust to wrong labels without a pretrained model.

It has two terms. Cross-entropy is bounded by assuming a rate of random labels, so the gradient
vanishes for a label that the network confidently contradicts. Early-learning regularisation
penalises predictions that differ from their own running mean.
"""

import torch
from torch import Tensor

from candidate_data.methods.compute.matrices import iterate_chunks
from candidate_data.methods.fitting.class_probabilities import ClassProbabilityBuffer

ASSUMED_NOISE_RATE = 0.3
REGULARIZATION_WEIGHT = 3.0
RUNNING_MEAN_MOMENTUM = 0.7
RAMP_EPOCHS = 6


class EarlyLearningRegularizationLoss:
    def __init__(self, labels: Tensor, class_count: int) -> None:
        self._labels = labels
        self._strength = torch.zeros(len(labels), device=labels.device)
        self.running_mean = ClassProbabilityBuffer(len(labels), class_count, labels.device)

    def start_epoch(self, epoch: int) -> None:
        """Both terms would keep a class that is not learnt yet from being learnt. So their strength
        ramps up, and stays low for a class while its agreement with the labels is below average."""
        ramp = min(epoch / RAMP_EPOCHS, 1.0)
        if not ramp:
            return
        labels, agreement = self._labels, torch.empty_like(self._strength)
        for rows in iterate_chunks(len(agreement)):
            agreement[rows] = self.running_mean[rows].gather(1, labels[rows, None])[:, 0]
        # On the CPU, because index_add is not deterministic on CUDA.
        class_sums = torch.zeros(self.running_mean.class_count)
        class_sums = class_sums.index_add(0, labels.cpu(), agreement.cpu()).to(labels.device)
        class_agreement = class_sums[labels] / labels.bincount()[labels]
        relative_agreement = class_agreement / (agreement.mean() + 1e-6)
        # In place, because a CUDA graph refers to this tensor.
        self._strength.copy_(ramp * (2 * relative_agreement - 1).clamp(0, 1))

    def compute_losses(self, cross_entropy: Tensor, logits: Tensor, rows: Tensor) -> Tensor:
        clean_likelihood = (1 - ASSUMED_NOISE_RATE) * torch.exp(-cross_entropy)
        bounded = -torch.log(clean_likelihood + ASSUMED_NOISE_RATE / logits.shape[1])
        probabilities = logits.softmax(1)
        running_mean = probabilities.detach().lerp(self.running_mean[rows], RUNNING_MEAN_MOMENTUM)
        disagreement = torch.log(1 - 0.999 * (running_mean * probabilities).sum(1))
        robust_loss = bounded + REGULARIZATION_WEIGHT * disagreement
        return cross_entropy.lerp(robust_loss, self._strength[rows])

    def update_running_mean(self, rows: Tensor, probabilities: Tensor) -> None:
        self.running_mean.blend_rows(rows, probabilities, 1 - RUNNING_MEAN_MOMENTUM)
