"""The torch backend on CPU tensors, against NumPy."""

import numpy as np

from candidate_data.methods import selection
from candidate_data.methods.compute import backends
from candidate_data.methods.labels import probe


def test_the_torch_backend_matches_numpy(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=400)
    points = (rng.normal(size=(5, 32))[labels] + rng.normal(size=(400, 32))).astype(np.float32)

    def compute_results():
        scores = probe.compute_out_of_fold_scores(
            points, labels, 5, probe.assign_folds(np.arange(400))
        )
        return scores, selection.typical_core_set(points[50:], 40, points[:50])

    expected_scores, expected_selection = compute_results()
    for module in (probe, selection):
        monkeypatch.setattr(module, "select_backend", lambda *_: backends.TorchBackend("cpu"))
    scores, selected = compute_results()
    np.testing.assert_allclose(scores, expected_scores, atol=1e-3)
    np.testing.assert_array_equal(selected, expected_selection)
