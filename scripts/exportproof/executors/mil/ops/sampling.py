"""Reading an image at coordinates that are themselves data."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import op
from exportproof.executors.mil.ops.resizing import interpolate, sample_points

Padding: TypeAlias = Literal["constant", "border", "reflection", "symmetric"]
Coordinates: TypeAlias = Literal[
    "unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"
]


def _in_pixels(points: Tensor, size: int, mode: Coordinates, align_corners: bool) -> Tensor:
    if mode == "unnormalized":
        return points
    if mode == "normalized_minus_one_to_one":
        points = (points + 1) / 2
    return points * (size - 1) if align_corners else points * size - 0.5


def _folded(points: Tensor, size: int, padding: Padding) -> Tensor:
    """The places in the image that padding repeats at these points."""
    if padding == "constant":
        return points
    if padding == "reflection" and size > 1:
        points = size - 1 - (points % (2 * size - 2) - (size - 1)).abs()
    elif padding == "symmetric":
        points = size - 0.5 - ((points + 0.5) % (2 * size) - size).abs()
    return points.clamp(0, size - 1)


@op
def resample(
    x: Tensor,
    coordinates: Tensor,
    sampling_mode: Literal["bilinear", "nearest"],
    padding_mode: Padding,
    padding_value: float,
    coordinates_mode: Coordinates,
    align_corners: bool,
) -> Tensor:
    height, width = x.shape[-2:]
    across, down = coordinates.to(x.dtype).unbind(-1)
    across = _folded(
        _in_pixels(across, width, coordinates_mode, align_corners), width, padding_mode
    )
    down = _folded(_in_pixels(down, height, coordinates_mode, align_corners), height, padding_mode)
    images = torch.arange(len(x))[:, None, None]

    def read(row: Tensor, column: Tensor) -> Tensor:
        rows, columns = row.long().clamp(0, height - 1), column.long().clamp(0, width - 1)
        pixels = x[images, :, rows, columns].movedim(-1, 1)
        if padding_mode != "constant":
            return pixels
        return pixels.masked_fill(((rows != row) | (columns != column))[:, None], padding_value)

    if sampling_mode == "nearest":
        return read(down.round(), across.round())
    top, left = down.floor(), across.floor()
    upper, lower = (
        read(row, left).lerp(read(row, left + 1), (across - left)[:, None])
        for row in (top, top + 1)
    )
    return upper.lerp(lower, (down - top)[:, None])


@op
def affine(
    x: Tensor,
    transform_matrix: Tensor,
    output_height: int,
    output_width: int,
    sampling_mode: Literal["bilinear"],
    padding_mode: Literal["constant"],
    padding_value: float,
    coordinates_mode: Literal["normalized_minus_one_to_one"],
    align_corners: bool,
) -> Tensor:
    matrices = transform_matrix.reshape(-1, 2, 3).expand(len(x), 2, 3)
    size = [*x.shape[:2], output_height, output_width]
    grid = torch.nn.functional.affine_grid(matrices, size, align_corners)
    return resample(
        x, grid, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners
    )


@op
def crop_resize(
    x: Tensor,
    roi: Tensor | None = None,
    boxes: Tensor | None = None,
    box_indices: list[int] | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: Literal[
        "corners_height_first",
        "corners_width_first",
        "center_size_height_first",
        "center_size_width_first",
    ] = "corners_height_first",
    # The spec defines the other modes for whole images only.
    sampling_mode: Literal["align_corners", "strict_align_corners"] = "align_corners",
    pad_value: float = 0.0,
) -> Tensor:
    def crop(images: Tensor, box: Tensor) -> Tensor:
        first, second = (box.double() * spatial_scale).reshape(2, 2)
        if box_coordinate_mode.startswith("center"):
            first, second = first - second / 2, first + second / 2
        if box_coordinate_mode.endswith("width_first"):
            first, second = first.flip(0), second.flip(0)
        outside = []
        for axis, count in ((-2, target_height), (-1, target_width)):
            last = images.shape[axis] - 1
            start, stop = (
                float(corner[axis]) * (last if normalized_coordinates else 1)
                for corner in (first, second)
            )
            points = start + sample_points(stop - start, count, sampling_mode)
            outside.append((points.float() < 0) | (points.float() > last))
            images = interpolate(images, axis, points.clamp(0, last))
        return images.masked_fill(outside[0][:, None] | outside[1], pad_value)

    if roi is not None:  # until iOS17: a box may start with its image's index, or takes them all
        return torch.stack(
            [crop(x[int(row[0])][None] if len(row) == 5 else x, row[-4:]) for row in roi.flatten(1)]
        )
    if boxes is None:
        raise ValueError("it has no boxes")
    pairs = zip(box_indices or range(len(boxes)), boxes, strict=True)
    return torch.stack([crop(x[image], box) for image, box in pairs])


@op
def non_maximum_suppression(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_boxes: int,
    score_threshold: float | None = None,
    per_class_suppression: bool = False,
) -> tuple[Tensor, ...]:
    # iOS17 dropped the score threshold and the count, and moved the boxes to the last axis.
    if score_threshold is None:
        boxes, scores = boxes.mT, scores.mT
    indices = torch.full((len(boxes), max_boxes), -1)
    for image, row in enumerate(indices):
        best, classes = scores[image].max(-1)
        order = best.argsort(descending=True, stable=True)
        waiting = order if score_threshold is None else order[best[order] > score_threshold]
        row[0] = order[0]  # Core ML keeps the best box even when none reaches the threshold
        for place in range(max_boxes):
            if not len(waiting):
                break
            row[place], waiting = waiting[0], waiting[1:]
            beaten = _overlap(boxes[image, row[place]], boxes[image, waiting]) > iou_threshold
            if per_class_suppression:
                beaten &= classes[waiting] == classes[row[place]]
            waiting = waiting[~beaten]
    images, padding = torch.arange(len(boxes))[:, None], (indices < 0)[..., None]
    boxes, scores = (part[images, indices].masked_fill(padding, 0) for part in (boxes, scores))
    if score_threshold is None:
        return boxes.mT, scores.mT, indices
    return boxes, scores, indices, (indices >= 0).sum(-1)


def _overlap(box: Tensor, others: Tensor) -> Tensor:
    """Intersection over union, for boxes given as centre and size."""
    low = torch.maximum(box[:2] - box[2:] / 2, others[:, :2] - others[:, 2:] / 2)
    high = torch.minimum(box[:2] + box[2:] / 2, others[:, :2] + others[:, 2:] / 2)
    shared = (high - low).clamp(min=0).prod(-1)
    return shared / (box[2:].prod() + others[:, 2:].prod(-1) - shared)
