import numpy as np
import pytest
import torch

from candidate_data import InputError, Recorder


@pytest.fixture(scope="module")
def trained_recorder():
    torch.manual_seed(0)
    truth = torch.arange(600) % 3
    inputs = 2 * torch.randn(3, 16)[truth] + torch.randn(600, 16)
    labels = torch.where(torch.arange(600) % 10 == 0, (truth + 1) % 3, truth)
    network, recorder = torch.nn.Linear(16, 3), Recorder()
    optimizer = torch.optim.SGD(network.parameters(), 0.05)
    for _ in range(5):
        for rows in torch.randperm(600).split(64):
            logits = network(inputs[rows])
            recorder.log(rows, labels[rows], logits.bfloat16(), inputs[rows])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimizer.step()
    return recorder


@pytest.mark.parametrize(
    "method", ["default", "embeddings", "confidence-certainty", "confident-learning"]
)
def test_a_users_own_loop_can_be_audited(trained_recorder, method):
    table = trained_recorder.audit(method)
    suspects = table[table["label_suspect"]]
    assert len(table) == 600
    assert table["label_score"].is_monotonic_increasing
    assert len(suspects) > 30
    assert (suspects["id"] % 10 == 0).mean() > 0.85
    assert (suspects["suggested_label"] == suspects["id"] % 3).mean() > 0.85


def test_the_penultimate_epoch_is_kept_for_each_row():
    recorder = Recorder()
    for probability in (0.2, 0.4, 0.9):
        recorder.log(["a"], [0], np.log([[probability, 1 - probability]]))
    recorder.log(["b"], [1], np.log([[0.3, 0.7]]))
    recording = recorder.recording()
    assert recording.ids == ["a", "b"]
    np.testing.assert_allclose(recording.penultimate_probabilities[:, 0], [0.4, 0.3], rtol=1e-5)
    np.testing.assert_allclose(recording.mean_probabilities[:, 0], [0.5, 0.3], rtol=1e-5)


def test_an_invalid_batch_is_rejected_and_changes_nothing():
    recorder = Recorder()
    with pytest.raises(InputError, match="Nothing was logged"):
        recorder.audit()
    recorder.log([0, 1], [0, 1], np.zeros((2, 2)))
    with pytest.raises(InputError, match=r"\(2, 3\)"):
        recorder.log([2, 3], [0, 1], np.zeros((2, 3)))
    assert recorder.recording().ids == [0, 1]
    recorder.log([2], [0], embeddings=np.zeros((1, 4)))
    with pytest.raises(InputError, match="1 rows have no logits"):
        recorder.audit()
