import numpy as np
import torch

from tests.methods.similarity.test_exhaustive import compute_reference_ssim, make_edge_case_images


def test_the_kernel_equals_scikit_image(kernel_device):
    from candidate_data.methods.kernels.ssim import compute_ssim, extract_windows

    queries, candidates = make_edge_case_images(), make_edge_case_images()[2:]
    windows = (
        extract_windows(torch.tensor(i, device=kernel_device)) for i in (queries, candidates)
    )
    actual = compute_ssim(*windows).cpu()
    np.testing.assert_allclose(actual, compute_reference_ssim(queries, candidates), atol=1e-4)
