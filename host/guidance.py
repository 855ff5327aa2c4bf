"""The value on a FLOWCHEF_GUIDANCE socket."""

from dataclasses import dataclass

from comfy.sd import VAE
from torch import Tensor

from ..steering.paper import PaperSettings
from ..steering.protocols import Goal
from .codec import decode_stills
from .images import common_batch, to_image


@dataclass(frozen=True)
class Target:
    goal: Goal
    strength: float
    vae: VAE
    samples: Tensor
    """The goal's guess as the host's LATENT samples."""

    def check_fits(self, samples: Tensor) -> None:
        """Refuses a latent that is not of this goal's kind and size."""
        if samples.is_nested or samples.ndim < 4:  # samplers get a nested latent packed flat
            raise ValueError("This latent holds audio, or audio and video together. FlowChef steers still pictures.")
        if samples.shape[1] != self.samples.shape[1]:
            raise ValueError(
                f"The guidance's VAE makes latents of {self.samples.shape[1]} channels, but this one has "
                f"{samples.shape[1]}. Use the model's own VAE, and the guidance node's latent output."
            )
        if samples.shape[2:-2].numel() != 1:
            raise ValueError(
                f"This latent is a video of {samples.shape[2]} latent frames. FlowChef steers still pictures."
            )
        if samples.shape[-2:] != self.samples.shape[-2:]:
            (height, width), cell = self.goal.guess.shape[-2:], self.vae.spacial_compression_encode()
            raise ValueError(
                f"The latent is {samples.shape[-1] * cell} x {samples.shape[-2] * cell} pixels, but the guidance is "
                f"for {width} x {height}. Use the guidance node's latent output."
            )
        common_batch(latent=len(samples), guidance=len(self.samples))


@dataclass(frozen=True)
class Guidance:
    targets: tuple[Target, ...] = ()
    paper: PaperSettings | None = None

    @property
    def active(self) -> list[Target]:
        return [target for target in self.targets if target.strength > 0]

    def then(self, other: "Guidance") -> "Guidance":
        targets = self.targets + other.targets
        sizes = dict.fromkeys("{3} x {2}".format(*target.goal.guess.shape) for target in targets)
        if len(sizes) > 1:
            raise ValueError(
                f"Chained guidances must describe one size of result, but these are {' and '.join(sizes)}."
            )
        common_batch(**{f"guidance {place}": len(target.samples) for place, target in enumerate(targets, 1)})
        return Guidance(targets, other.paper or self.paper)

    def decode(self, vae: VAE, samples: Tensor) -> Tensor:
        """The IMAGE at its exact size, with every goal met."""
        for target in self.targets:
            target.check_fits(samples)
        if vae.latent_channels != samples.shape[1]:
            raise ValueError(f"The VAE reads {vae.latent_channels} channels, but the latent has {samples.shape[1]}.")
        height, width = self.targets[0].goal.guess.shape[-2:]
        picture = decode_stills(vae, samples)[..., :height, :width].to(vae.device)
        for target in sorted(self.active, key=lambda target: target.goal.is_exact):
            picture = picture.expand(max(len(picture), len(target.samples)), -1, -1, -1)
            picture = picture.lerp(target.goal.finish(picture), target.strength)
        return to_image(picture).to(vae.output_device)
