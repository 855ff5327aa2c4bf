"""IMAGE and MASK values, checked and converted once to (batch, channels, height, width) in fp32."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..cost_functions.resample import resize

MAX_PIXELS = 8192 * 4096
MAX_TOTAL = 10**9
MAX_KERNEL = 512


def _finite(name: str, values: Tensor) -> Tensor:
    values = values.to("cpu", torch.float32)
    if not values.isfinite().all():
        raise ValueError(f"The {name} holds NaN or infinite values. Check the node that made it.")
    return values


def to_picture(image: Tensor, name: str = "image") -> Tensor:
    picture = _finite(name, image).movedim(-1, 1)
    return picture[:, :3] if picture.shape[1] >= 3 else picture[:, :1].expand(-1, 3, -1, -1)


def to_image(picture: Tensor) -> Tensor:
    return picture.movedim(1, -1)


def to_mask(mask: Tensor | None, size: Sequence[int] | None = None) -> Tensor | None:
    """At `size`, if one is given. An empty mask is none."""
    if mask is None or not mask.any():  # LoadImage gives 64 x 64 zeros for a picture without alpha
        return None
    planes = _finite("mask", mask).reshape(-1, 1, *mask.shape[-2:]).clamp(0, 1)
    return planes if size is None or planes.shape[-2:] == size else resize(planes, size).round(decimals=4)


def to_kernel(image: Tensor) -> Tensor:
    count, height, width = image.shape[:3]
    if count != 1 or max(height, width) > MAX_KERNEL:
        raise ValueError(
            f"The kernel must be one picture of at most {MAX_KERNEL} x {MAX_KERNEL}; got {count} of {width} x {height}."
        )
    kernel = to_picture(image, "kernel")[0].mean(0).clamp(min=0)
    if not kernel.any():
        raise ValueError("The kernel is all black. Draw the path of the blur in white on black.")
    if kernel.min() < kernel.max() / 2 < kernel[[0, 0, -1, -1], [0, -1, 0, -1]].min():
        raise ValueError(
            "The kernel is dark on a light ground. Invert it: the path of the blur must be white on black."
        )
    return kernel / kernel.sum()


def count(image: Tensor, mask: Tensor | None) -> int:
    """The most results that the two can describe."""
    return max(len(image), 1 if mask is None else mask.shape[:-2].numel())


def check_size(count: int, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"The result would be {width} x {height}, over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Lower the scale or use a smaller image."
        )
    if count * height * width > MAX_TOTAL:
        raise ValueError(
            f"The result would be {count} pictures of {width} x {height}, over the limit of {MAX_TOTAL // 10**6} "
            "megapixels in all. Lower the scale, or cut the batch or clip into parts."
        )


def common_batch(**counts: int) -> int:
    """The batch size that all inputs broadcast to."""
    batch = max(counts.values())
    if any(count not in (1, batch) for count in counts.values()):
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise ValueError(f"The batches do not fit: {found}. They must be equal, or 1.")
    return batch
