import pytest
import torch
from torch.nn.functional import cross_entropy

from candidate_data.methods.fitting.elr_loss import RAMP_EPOCHS, EarlyLearningRegularizationLoss


def compute_label_gradients(epoch):
    """Class 2 is not learnt: all its rows are predicted as 1. Of class 0, only row 0 is."""
    labels = torch.arange(30) % 3
    predicted = torch.where((labels == 2) | (torch.arange(30) == 0), 1, labels)
    logits = (8 * torch.eye(3)[predicted]).requires_grad_()
    elr_loss = EarlyLearningRegularizationLoss(labels, 3)
    for _ in range(epoch):
        elr_loss.update_running_mean(torch.arange(30), logits.detach().softmax(1))
    elr_loss.start_epoch(epoch)
    plain = cross_entropy(logits, labels, reduction="none")
    elr_loss.compute_losses(plain, logits, torch.arange(30)).sum().backward()
    return -logits.grad[torch.arange(30), labels]


def test_the_gradient_vanishes_for_a_wrong_label_but_not_for_an_unlearnt_class():
    gradients = compute_label_gradients(RAMP_EPOCHS)
    assert gradients[0] < 0.01
    assert gradients[2::3].min() > 0.99


def test_the_first_epoch_uses_plain_cross_entropy():
    assert compute_label_gradients(0)[0].item() == pytest.approx(1, abs=0.01)
