"""The score, 0 to 1, of an aligned pair of images, and the default thresholds of all scores.

`python -m benchmarks.overlap_thresholds` measures the thresholds on edited and unedited images.
"""

import numpy as np
from numpy.typing import NDArray

MIN_STORED_SCORE = 0.35  # Also the score from which a pair is passed to the embedding model.
SUSPECT_THRESHOLD = 0.5  # Reached by about 3% of unedited images against 10,000 of their kind.
DUPLICATE_THRESHOLD = 0.9
TEXT_SUSPECT_THRESHOLD, TEXT_DUPLICATE_THRESHOLD = 0.6, 0.9  # Jaccard similarities.
NEIGHBOR_RANK = 4

_SUSPECT_EVIDENCE, _DUPLICATE_EVIDENCE = 1.15, 2.0
_NEUTRAL_EMBEDDING = 0.42  # The cosine that leaves the rate of false suspects unchanged.

FloatArray = NDArray[np.floating]


def compute_score(
    detail: FloatArray,
    layout: FloatArray,
    kth_neighbor_similarity: FloatArray,
    texture_score: FloatArray,
    embedding: FloatArray | None,
) -> NDArray[np.float32]:
    """Combine the (P,) measures of P pairs.

    detail: agreement of fine detail, from `measure_detail`; near 1.5 for duplicates.
    layout: cosine of the edge descriptors, which is robust to small deformations.
    kth_neighbor_similarity: `detail` of the candidate's reference at rank `NEIGHBOR_RANK`.
    texture_score: 0.8 for a photograph, 0.4 for a plain shape on a plain background.
    embedding: cosine under a pretrained model; NaN or None if not computed.
    """
    support = 0.6 * np.arctanh(layout.clip(0, 0.995))
    if embedding is not None:
        excess_similarity = np.arctanh(embedding.clip(0, 0.97)) - np.arctanh(_NEUTRAL_EMBEDDING)
        support = support + 0.8 * np.nan_to_num(excess_similarity)
    # An image that is moderately similar to many references may only belong to their class. The
    # references may also be duplicates of each other, so the penalty is 0 if they match very well,
    # if a textured image agrees in layout, or if the layout is almost exact.
    density = np.interp(kth_neighbor_similarity, [0.35, 0.9, 1.4, 1.7], [0, 1.2, 1.2, 0])
    low_texture_weight = np.interp(texture_score, [0.67, 0.9], [1, 0])
    layout_mismatch_weight = np.interp(layout, [0.78, 0.9], [1, 0])
    inexact_weight = np.interp(layout, [0.95, 0.99], [1, 0])
    penalty = density * np.maximum(low_texture_weight, layout_mismatch_weight) * inexact_weight
    # Uniform images agree in layout and embedding, so both are weighted by `detail`.
    evidence = detail + (detail / 0.3).clip(0, 1) * support - penalty
    duplicate_logit = np.log(DUPLICATE_THRESHOLD / (1 - DUPLICATE_THRESHOLD))
    slope = duplicate_logit / (_DUPLICATE_EVIDENCE - _SUSPECT_EVIDENCE)
    return (1 / (1 + np.exp(slope * (_SUSPECT_EVIDENCE - evidence)))).astype(np.float32)
