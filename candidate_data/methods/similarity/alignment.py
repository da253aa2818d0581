"""Registration of two thumbnails under shift, zoom, aspect ratio and mirroring.

A pose is (centre x, width, centre y, height): the window of the reference that the candidate
shows, in image sides from the reference's centre. A width above 1 means that the candidate
shows more than the reference does. Poses are refined by Gauss-Newton steps on contrast-normalised
grey images, first at 16x16 and then at 32x32.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from candidate_data.methods.similarity.descriptors import (
    INITIAL_POSES,
    SIDE,
    Floats,
    Pixels,
    apply_filter,
    build_blur_filter,
    build_gaussian_filter,
    to_grey,
)
from candidate_data.methods.similarity.neighbours import Indices

_MIN_SCALE, _MAX_SCALE = 0.5, 2.0
_MIN_OVERLAP = 0.4  # Product of the fractions of each image that the other one covers.
_MARGIN = 0.04  # Excludes frames and the filters' boundary effects.
_MAX_STEPS = 8
_MIN_GAIN, _MIN_STEP_PX = 0.004, 0.03
_DETAIL_BATCH_SIZE = 32
_PAD = SIDE
_f32 = np.float32


def normalise_contrast(grey: Floats, side: int) -> Floats:
    """(N, side, side) detail of (N, 32, 32) grey images, with uniform local contrast."""
    step = SIDE / side
    centres = (np.arange(side) + 0.5) * step - 0.5
    sharp, smooth = (build_gaussian_filter(centres, sigma * step) for sigma in (0.65, 2))
    local_blur = build_blur_filter(2.5, side)
    result = np.empty((len(grey), side, side), np.float32)
    for start in range(0, len(grey), 64):
        batch = grey[start : start + 64]
        detail = apply_filter(batch, sharp) - apply_filter(batch, smooth)
        # The added variance keeps noise in uniform areas from being amplified.
        result[start : start + 64] = detail / np.sqrt(apply_filter(detail * detail, local_blur) + 4)
    return result


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def warp_image(image: Floats, pose: Floats, scratch: Floats, out: Floats) -> None:
    """Sample the window `pose` of a square image into flat `out`, bilinearly."""
    side = len(image)
    centre, last = _f32((side - 1) / 2), _f32(side - 1.001)
    for y in range(side):
        coordinate = centre + pose[2] * _f32(side) + pose[3] * (_f32(y) - centre)
        coordinate = min(max(coordinate, _f32(0)), last)
        low = np.uint64(coordinate)
        fraction = coordinate - _f32(low)
        above, below, row = image[low], image[low + np.uint64(1)], scratch[y]
        for x in range(side):
            row[x] = above[x] + fraction * (below[x] - above[x])
    for x in range(side):
        coordinate = centre + pose[0] * _f32(side) + pose[1] * (_f32(x) - centre)
        coordinate = min(max(coordinate, _f32(0)), last)
        low = np.uint64(coordinate)
        fraction = coordinate - _f32(low)
        for y in range(side):
            left = scratch[y, low]
            out[np.uint64(y * side + x)] = left + fraction * (scratch[y, low + np.uint64(1)] - left)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_overlap(centre: float, scale: float) -> tuple[float, float]:
    """The part of one axis that both images show, in the candidate's coordinates."""
    edge = 0.5 - _MARGIN
    return max(-edge, (-edge - centre) / scale), min(edge, (edge - centre) / scale)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _is_valid_pose(pose: Floats) -> bool:
    overlap = 1.0
    for axis in (0, 2):
        scale = pose[axis + 1]
        if not _MIN_SCALE <= scale <= _MAX_SCALE:
            return False
        low, high = _compute_overlap(pose[axis], scale)
        overlap *= (max(high - low, 0.0) / (1 - 2 * _MARGIN)) ** 2 * scale
    return overlap >= _MIN_OVERLAP


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_correlation(
    fixed: Floats, warped: Floats, grid: Floats, side: int, pose: Floats, system: Floats
) -> float:
    """The correlation of two padded flat images; `system` gets the equations of the next step."""
    left, right = _compute_overlap(pose[0], pose[1])
    top, bottom = _compute_overlap(pose[2], pose[3])
    x0, x1, y0, y1 = _f32(left), _f32(right), _f32(top), _f32(bottom)
    a, b = fixed[_PAD:], warped[_PAD:]
    a_left, a_right, b_left, b_right = fixed[_PAD - 1 :], a[1:], warped[_PAD - 1 :], b[1:]
    a_up, a_down, b_up, b_down = fixed[_PAD - side :], a[side:], warped[_PAD - side :], b[side:]
    us, vs = grid[0], grid[1]
    aa = ab = bb = xx = xxu = xxuu = yy = yyv = yyvv = _f32(0)
    xy = xyu = xyv = xyuv = xr = xru = yr = yrv = _f32(0)
    for i in range(side * side):
        u, v = us[i], vs[i]
        inside = _f32(1) if (u > x0) & (u < x1) & (v > y0) & (v < y1) else _f32(0)
        p, q = inside * a[i], inside * b[i]
        gx = inside * (a_right[i] - a_left[i] + b_right[i] - b_left[i])
        gy = inside * (a_down[i] - a_up[i] + b_down[i] - b_up[i])
        gu, gv, residual = gx * u, gy * v, p - q
        aa, ab, bb = aa + p * p, ab + p * q, bb + q * q
        xx, xxu, xxuu = xx + gx * gx, xxu + gx * gu, xxuu + gu * gu
        yy, yyv, yyvv = yy + gy * gy, yyv + gy * gv, yyvv + gv * gv
        xy, xyu, xyv, xyuv = xy + gx * gy, xyu + gu * gy, xyv + gx * gv, xyuv + gu * gv
        xr, xru = xr + gx * residual, xru + gu * residual
        yr, yrv = yr + gy * residual, yrv + gv * residual
    equations = (
        (xx, xxu, xy, xyv, xr),
        (xxu, xxuu, xyu, xyuv, xru),
        (xy, xyu, yy, yyv, yr),
        (xyv, xyuv, yyv, yyvv, yrv),
    )
    for row in range(4):
        for column in range(5):
            system[row, column] = equations[row][column]
    regulariser = 0.01 * side * side
    return float(ab / np.sqrt((aa + regulariser) * (bb + regulariser)))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _apply_gauss_newton_step(system: Floats, side: int, pose: Floats) -> float:
    """Solve the 4x4 system in place, update `pose`, and return the displacement in pixels."""
    for row in range(4):
        system[row, row] += _f32(0.01)
    for pivot in range(4):
        for row in range(4):
            if row != pivot:
                factor = system[row, pivot] / system[pivot, pivot]
                for column in range(5):
                    system[row, column] -= factor * system[pivot, column]
    displacement = 0.0
    for axis in (0, 2):
        # The summed differences are four times the gradient.
        shift = 4 * system[axis, 4] / system[axis, axis]
        zoom = 4 * system[axis + 1, 4] / system[axis + 1, axis + 1]
        pose[axis] += pose[axis + 1] * shift / side
        pose[axis + 1] *= 1 + zoom / side
        displacement = max(displacement, abs(shift) + abs(zoom) / 2)
    return displacement


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def refine_poses(candidates: Floats, references: Floats, pairs: Indices, poses: Floats) -> Floats:
    """Improve (P, 4) `poses` in place and return each pair's correlation, 1 at best.

    `pairs` is (P, 3): candidate, reference, and 1 to mirror the candidate. The images come from
    `normalise_contrast`.
    """
    side = candidates.shape[1]
    padded_size = side * side + 2 * _PAD
    fixed, warped = np.zeros(padded_size, np.float32), np.zeros(padded_size, np.float32)
    scratch, grid = np.empty((side, side), np.float32), np.empty((2, side * side), np.float32)
    for i in range(side * side):
        grid[0, i], grid[1, i] = (i % side + 0.5) / side - 0.5, (i // side + 0.5) / side - 0.5
    system, pose = np.empty((4, 5), np.float32), np.empty(4, np.float32)
    best = np.full(len(pairs), -1, np.float32)
    for pair in range(len(pairs)):
        image, reference = candidates[pairs[pair, 0]], references[pairs[pair, 1]]
        _copy_flat(image, pairs[pair, 2] == 1, fixed[_PAD:])
        for i in range(4):  # Assigning whole arrays would add seconds of compilation.
            pose[i] = poses[pair, i]
        for _ in range(_MAX_STEPS):
            warp_image(reference, pose, scratch, warped[_PAD:])
            correlation = _compute_correlation(fixed, warped, grid, side, pose, system)
            gain = correlation - best[pair]
            if gain > 0:
                best[pair] = correlation
                for i in range(4):
                    poses[pair, i] = pose[i]
            if gain < _MIN_GAIN:
                break
            step_px = _apply_gauss_newton_step(system, side, pose)
            if step_px < _MIN_STEP_PX or not _is_valid_pose(pose):
                break
    return best


@njit(cache=True, nogil=True, fastmath=True)
def _copy_flat(image: Floats, mirror: bool, out: Floats) -> None:
    side = len(image)
    for y in range(side):
        row, target = image[y], out[y * side :]
        if mirror:
            for x in range(side):
                target[x] = row[np.uint64(side - 1 - x)]
        else:
            for x in range(side):
                target[x] = row[x]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _resample_overlaps(
    candidates: Floats, references: Floats, pairs: Indices, poses: Floats
) -> tuple[Floats, Floats]:
    """The overlapping region of each pair, resampled to two aligned (P, side, side) arrays."""
    side = candidates.shape[1]
    query_crops = np.empty((len(pairs), side * side), np.float32)
    reference_crops = np.empty_like(query_crops)
    scratch, image = np.empty((side, side), np.float32), np.empty((side, side), np.float32)
    query_pose, reference_pose = np.empty(4, np.float32), np.empty(4, np.float32)
    for pair in range(len(pairs)):
        for axis in (0, 2):
            centre, scale = poses[pair, axis], poses[pair, axis + 1]
            low, high = _compute_overlap(centre, scale)
            query_pose[axis], query_pose[axis + 1] = (low + high) / 2, high - low
            reference_pose[axis] = centre + scale * query_pose[axis]
            reference_pose[axis + 1] = scale * query_pose[axis + 1]
        _copy_flat(candidates[pairs[pair, 0]], pairs[pair, 2] == 1, image.reshape(-1))
        warp_image(image, query_pose, scratch, query_crops[pair])
        warp_image(references[pairs[pair, 1]], reference_pose, scratch, reference_crops[pair])
    return query_crops.reshape(-1, side, side), reference_crops.reshape(-1, side, side)


def measure_detail(candidates: Floats, references: Floats, pairs: Indices, poses: Floats) -> Floats:
    """(2, P): the agreement of fine detail of `pairs` at `poses`, and their texture score.

    The agreement is the weighted mean Fisher z of the correlations of 64 patches. A patch's weight
    measures edges in every direction: a uniform patch has no information, and alignment can make
    any two straight edges agree. The texture score is the mean weight, 0 to 1.
    """
    sharp, smooth = build_blur_filter(0.5), build_blur_filter(1.4)
    patch_filter = build_gaussian_filter(np.arange(1.5, SIDE, 4), 2)
    measures = np.empty((2, len(pairs)), np.float32)
    for start in range(0, len(pairs), _DETAIL_BATCH_SIZE):
        rows = slice(start, start + _DETAIL_BATCH_SIZE)
        crops = _resample_overlaps(candidates, references, pairs[rows], poses[rows])
        a, b = (apply_filter(images, sharp) - apply_filter(images, smooth) for images in crops)
        aa, ab, bb, xx, xy, yy = (apply_filter(p, patch_filter) for p in _compute_products(a, b))
        agreement = np.arctanh(0.97 * ab / np.sqrt((aa + 2) * (bb + 2)))
        weight = 2 * np.sqrt(np.maximum(xx * yy - xy * xy, 0)) / (xx + yy + 0.02)
        measures[:, rows] = (agreement * weight).mean(axis=(1, 2)) / 0.7, weight.mean(axis=(1, 2))
    return measures


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_products(a: Floats, b: Floats) -> Floats:
    """(6, P, 32, 32): aa, ab and bb, then the structure tensor of the images' blend."""
    area = SIDE * SIDE
    out = np.empty((6, len(a), area), np.float32)
    blend = np.zeros(area + 2 * _PAD, np.float32)
    left, right, up, down = blend[_PAD - 1 :], blend[_PAD + 1 :], blend, blend[2 * _PAD :]
    middle = blend[_PAD:]
    for pair in range(len(a)):
        p, q, aa, bb = a[pair].reshape(-1), b[pair].reshape(-1), _f32(0), _f32(0)
        for i in range(area):
            pp, pq, qq = p[i] * p[i], p[i] * q[i], q[i] * q[i]
            out[0, pair, i], out[1, pair, i], out[2, pair, i] = pp, pq, qq
            aa, bb = aa + p[i] * p[i], bb + q[i] * q[i]
        gain_a, gain_b = _f32(0.5 / np.sqrt(aa / area + 1)), _f32(0.5 / np.sqrt(bb / area + 1))
        for i in range(area):
            middle[i] = gain_a * p[i] + gain_b * q[i]
        for i in range(area):
            dx = right[i] - left[i] if 0 < i & (SIDE - 1) < SIDE - 1 else _f32(0)
            dy = down[i] - up[i] if SIDE <= i < area - SIDE else _f32(0)
            out[3, pair, i], out[4, pair, i], out[5, pair, i] = dx * dx, dx * dy, dy * dy
    return out.reshape(6, len(a), SIDE, SIDE)


@dataclass(frozen=True)
class Alignment:
    """Mirror the candidate if `mirrored`, then draw it over this box of the reference.

    The box is in fractions of the reference's width and height, and may extend beyond it.
    """

    mirrored: bool
    left: float
    top: float
    width: float
    height: float


def align_thumbnails(candidate: Pixels, reference: Pixels) -> Alignment:
    """The best alignment of two (32, 32, 3) stretched thumbnails, over all `INITIAL_POSES`."""
    grey = to_grey(np.stack([candidate, reference]))
    pairs = np.repeat([[0, 1, 0], [0, 1, 1]], len(INITIAL_POSES), axis=0)
    poses = np.tile(INITIAL_POSES, (2, 1))
    for side in (SIDE // 2, SIDE):
        images = normalise_contrast(grey, side)
        correlation = refine_poses(images, images, pairs, poses)
    best = int(correlation.round(2).argmax())  # Ties select the earliest initial pose.
    x, width, y, height = poses[best].tolist()
    left, top = 0.5 + x - width / 2, 0.5 + y - height / 2
    return Alignment(bool(pairs[best, 2]), left, top, width, height)
