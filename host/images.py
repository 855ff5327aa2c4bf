"""IMAGE and MASK values, checked and converted once to (batch, channels, height, width) in fp32."""

from collections.abc import Sequence

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

from ..cost_functions.masks import as_meant, blank, bounds
from ..cost_functions.resample import resize

MAX_PIXELS = 150 * 10**6
KEPT, WORKED = 20, 100  # bytes of memory for each pixel of a result, and for each that is measured and steered
MAX_KERNEL = 512
GROUND = 0.1  # of a kernel's brightest point: what is fainter can be its black


def _finite(name: str, values: Tensor) -> Tensor:
    values = values.to("cpu", torch.float32)
    if not values.sum().isfinite():
        raise ValueError(f"The {name} holds NaN or infinite values. Check the node that made it.")
    return values


def to_picture(image: Tensor, name: str = "image") -> Tensor:
    picture = _finite(name, image).movedim(-1, 1)
    return picture[:, :3] if picture.shape[1] >= 3 else picture[:, :1].expand(-1, 3, -1, -1)


def to_image(picture: Tensor) -> Tensor:
    return picture.movedim(1, -1)


def to_mask(mask: Tensor | None, size: Sequence[int] | None = None, name: str = "mask") -> Tensor | None:
    """At `size`, if one is given. An empty mask is none."""
    if mask is None or mask.amax() == 0:  # LoadImage gives 64 x 64 zeros for a picture without alpha
        return None
    planes = _finite(name, mask).reshape(-1, 1, *mask.shape[-2:])
    planes = planes if size is None else resize(planes, size)
    box, meant = (..., *bounds(planes)), blank(*planes.shape)
    meant[box] = as_meant(planes[box])
    return meant if meant[box].any() else None


def transparency(image: Tensor) -> Tensor | None:
    """One minus the alpha channel, as the host's masks are."""
    return 1 - _finite("image", image[:, None, :, :, 3]) if image.shape[3] == 4 else None


def to_painting(image: Tensor, size: Sequence[int]) -> Tensor:
    """A painted copy of a picture of that size."""
    painting = to_picture(image, "colours image")
    height, width = painting.shape[-2:]
    if abs(height * size[1] - width * size[0]) > 0.02 * height * size[1] + max(*size, height, width):
        raise ValueError(
            f"The colours image is {width} x {height}, another shape than the image's {size[1]} x {size[0]}. "
            "Paint the dabs on a copy of the image."
        )
    return resize(painting, size)


def to_kernel(image: Tensor) -> Tensor:
    """Cut down to its path, whose middle is put on its own: a kernel drawn off centre would shift the picture."""
    count, height, width = image.shape[:3]
    advice = "Draw the path of the blur in white on black, or disconnect kernel and set blur_sigma to -1."
    if count != 1 or max(height, width) > MAX_KERNEL:
        raise ValueError(
            f"The kernel must be one picture of at most {MAX_KERNEL} x {MAX_KERNEL}; got {count} of {width} x {height}."
            f" It is not for a photograph. {advice}"
        )
    picture = to_picture(image, "kernel")[0].clamp(min=0)
    kernel = picture.mean(0)
    if not kernel.any():
        raise ValueError(f"The kernel is all black. {advice}")
    top, rim = kernel.max(), torch.cat([kernel[0], kernel[-1], kernel[:, 0], kernel[:, -1]])
    if kernel.min() < top / 2 < kernel[[0, 0, -1, -1], [0, -1, 0, -1]].min() and kernel.median() > 0.98 * top:
        raise ValueError(
            "The kernel is dark on a light ground. Invert it: the path of the blur must be white on black."
        )
    if _is_photograph(picture, kernel, rim):
        raise ValueError(f"The kernel looks like a photograph, not a blur. {advice}")
    if rim.median() < GROUND * top and min(height, width) > 8:
        kernel = (kernel - rim.median()).clamp(min=0)  # faint as it is, a ground that is not black outweighs the path
    kernel = kernel / kernel.sum()
    for _ in range(2):
        line = kernel.sum(1)
        middle, drawn = round(float(line @ torch.arange(len(line)).float()) + 1e-3), line.nonzero().flatten().tolist()
        reach = max(middle - drawn[0], drawn[-1] - middle)
        kernel = F.pad(kernel, (0, 0, reach - middle, middle + reach + 1 - len(line))).T
    return kernel


def _is_photograph(picture: Tensor, kernel: Tensor, rim: Tensor) -> bool:
    """A blur is one shape in one colour, on black or filling the frame. Light in a photograph is everywhere."""
    if min(kernel.shape) < 16:
        return False
    colour = F.normalize(picture.sum((1, 2)), dim=0)[:, None, None]
    is_motley = (picture - colour * (colour * picture).sum(0)).norm() > 0.1 * picture.norm()
    is_lit = (kernel > GROUND * kernel.max()).float().mean() > 0.3
    return bool(
        is_motley
        or (is_lit and (kernel - kernel.flip(0, 1)).norm() > 0.1 * kernel.norm() and rim.max() > GROUND * kernel.max())
    )


def count(image: Tensor, mask: Tensor | None) -> int:
    """The most results that the two can describe."""
    return max(len(image), 1 if mask is None else mask.shape[:-2].numel())


def check_size(count: int, height: int, width: int, each: int = KEPT) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"The result would be {width} x {height}, over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Lower the scale or use a smaller image."
        )
    if count * height * width > (most := psutil.virtual_memory().available // each):
        raise ValueError(
            f"The result would be {count} x {width} x {height} pixels, over the limit of {most // 10**6} megapixels "
            "that fit in the free memory. Lower the scale, or cut the batch or clip into parts."
        )


def common_batch(**counts: int) -> int:
    """The batch size that all inputs broadcast to."""
    batch = max(counts.values())
    if any(count not in (1, batch) for count in counts.values()):
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise ValueError(f"The batches do not fit: {found}. They must be equal, or 1.")
    return batch
