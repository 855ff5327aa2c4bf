"""The value on a FLOWCHEF_GUIDANCE socket."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.resample import centred
from ..steering.clip import STILL, Timing
from ..steering.goal import Goal
from ..steering.paper import PaperSettings
from .codec import decode_frames, encode_clip, encode_stills, fold, timing_of
from .images import common_batch, to_image


@dataclass(frozen=True)
class Canvas:
    """The picture that a goal starts from. It fixes the size of the result."""

    picture: Tensor
    samples: Tensor
    timing: Timing = STILL

    @classmethod
    def of(cls, vae: VAE, picture: Tensor, timing: Timing = STILL) -> "Canvas":
        return cls(
            picture, encode_clip(vae, picture, timing) if timing.frames > 1 else encode_stills(vae, picture), timing
        )

    @property
    def extent(self) -> str:
        return "{3} x {2}".format(*self.picture.shape) + f" with {self.timing.frames} frames" * (self.timing.frames > 1)

    def untouched(self, samples: Tensor, cell: int) -> Tensor:
        """1 at the pixels whose cells in `samples` are still the canvas's own."""
        tolerance = max(1e-5, torch.finfo(samples.dtype).eps) * self.samples.abs().max()
        same = (fold(samples.to(self.samples) - self.samples).abs().amax(1, keepdim=True) <= tolerance).float()
        return F.interpolate(same, scale_factor=cell)[..., : self.picture.shape[2], : self.picture.shape[3]]


@dataclass(frozen=True)
class Target:
    goal: Goal
    strength: float
    vae: VAE
    canvas: Canvas | None = None
    batch: int = 1
    """How many different results the goal describes."""

    def fitted(self, samples: Tensor) -> "Target":
        """As it applies to a latent. One that is not of its kind and size is refused."""
        if samples.is_nested or samples.ndim < 4:  # samplers get a nested latent packed flat
            raise ValueError(
                "This latent holds audio, or audio and video together. FlowChef steers pictures and silent video."
            )
        if samples.shape[1] != self.vae.latent_channels:
            raise ValueError(
                f"The guidance's VAE makes latents of {self.vae.latent_channels} channels, but this one has "
                f"{samples.shape[1]}. Use the model's own VAE, and the guidance node's latent output."
            )
        length = samples.shape[2:-2].numel()
        if self.canvas and length != self.canvas.timing.latents:
            raise ValueError(
                f"The latent has {length} latent frames, but the guidance is for {self.canvas.timing.latents}. Use the "
                "guidance node's latent output. For a clip, use the Restore node and switch on its video."
            )
        if self.canvas and samples.shape[-2:] != self.canvas.samples.shape[-2:]:
            (height, width), cell = self.canvas.picture.shape[-2:], self.vae.spacial_compression_encode()
            raise ValueError(
                f"The latent is {samples.shape[-1] * cell} x {samples.shape[-2] * cell} pixels, but the guidance is "
                f"for {width} x {height}. Use the guidance node's latent output."
            )
        if length == 1:
            common_batch(latent=len(samples), guidance=self.batch)
            return self
        if len(samples) > 1:
            raise ValueError(f"This latent is a batch of {len(samples)} videos. FlowChef steers one at a time.")
        goal = self.goal.for_video(self.canvas.timing.frames if self.canvas else _timing(self.vae, samples).frames)
        if goal is None:
            raise ValueError("This latent is a video. Only Restore and Hold the source can steer one.")
        return replace(self, goal=goal, batch=1)


def _timing(vae: VAE, samples: Tensor) -> Timing:
    length = samples.shape[2:-2].numel()
    return STILL if length == 1 else timing_of(vae, vae.upscale_ratio[0](length))


@dataclass(frozen=True)
class Guidance:
    targets: tuple[Target, ...] = ()
    paper: PaperSettings | None = None

    @property
    def active(self) -> list[Target]:
        """The targets that act, with those joined that cannot be met apart."""
        found: list[Target] = []
        for target in (target for target in self.targets if target.strength > 0):
            for place, earlier in enumerate(found):
                if goal := earlier.goal.joined(target.goal):
                    larger = max(earlier, target, key=lambda each: each.batch)
                    found[place] = replace(larger, goal=goal, strength=max(earlier.strength, target.strength))
                    break
            else:
                found.append(target)
        return sorted(found, key=lambda target: target.goal.rank)

    def size(self, samples: Tensor, vae: VAE) -> torch.Size:
        """The height and width of the result."""
        whole = torch.Size(side * vae.spacial_compression_encode() for side in samples.shape[-2:])
        return next((target.canvas.picture.shape[-2:] for target in self.targets if target.canvas), whole)

    def timing(self, samples: Tensor, vae: VAE) -> Timing:
        return next((target.canvas.timing for target in self.targets if target.canvas), None) or _timing(vae, samples)

    def fitted(self, samples: Tensor) -> "Guidance":
        if self.paper and samples.shape[2:-2].numel() > 1:
            raise ValueError("The papers' algorithms are for still pictures. Remove the Paper settings node.")
        fitted = (target.fitted(samples) if target.strength or target.canvas else target for target in self.targets)
        return replace(self, targets=tuple(fitted))

    def then(self, other: "Guidance") -> "Guidance":
        targets = self.targets + other.targets
        sizes = dict.fromkeys(target.canvas.extent for target in targets if target.canvas)
        if len(sizes) > 1:
            raise ValueError(
                f"Chained guidances must describe one size of result, but these are {' and '.join(sizes)}."
            )
        common_batch(**{f"guidance {place}": target.batch for place, target in enumerate(targets, 1)})
        return Guidance(targets, other.paper or self.paper)

    def settled(self, samples: Tensor) -> list[Target]:
        """The active targets, as the run that made `samples` shows them."""
        return [
            replace(
                target,
                goal=target.goal.settled(target.canvas.untouched(samples, target.vae.spacial_compression_encode())),
            )
            if target.canvas and target.canvas.timing.frames == 1
            else target
            for target in self.active
        ]

    def finishing(self, vae: VAE, samples: Tensor) -> Iterator[tuple[Target | None, Tensor]]:
        """Each target with the picture that it is about to finish, and last the finished picture."""
        fitted = self.fitted(samples)
        if vae.latent_channels != samples.shape[1]:
            raise ValueError(f"The VAE reads {vae.latent_channels} channels, but the latent has {samples.shape[1]}.")
        height, width = self.size(samples, vae)
        picture, frames = decode_frames(vae, samples)[..., :height, :width], self.timing(samples, vae).frames
        picture = picture[:frames] if frames > 1 else picture.to(vae.device)  # a clip visits the device in parts
        for target in fitted.settled(samples):
            picture = picture.expand(max(len(picture), target.batch), -1, -1, -1)
            yield target, picture
            finished = target.goal.finish(picture)
            if any(each.canvas for each in self.targets):  # otherwise a goal may give back an edge that was trimmed
                finished = centred(finished, (height, width))
            picture = finished if target.strength == 1 else picture.lerp(finished, target.strength)
        yield None, picture

    def decode(self, vae: VAE, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The IMAGE at its exact size with every goal met, and the MASK of what was free to change."""
        free = torch.ones(())
        for target, picture in self.finishing(vae, samples):  # noqa: B007
            if target and (known := target.goal.known) is not None:
                free = free.minimum(1 - known[:, 0])
        return to_image(picture).to(vae.output_device), free.expand(picture[:, 0].shape).clone()
