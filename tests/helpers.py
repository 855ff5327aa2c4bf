"""Calls nodes as the host's executor does: in inference mode, on real models."""

import argparse
from dataclasses import dataclass, replace

import nodes
import torch

from flowchef.benchmarks import rig
from flowchef.demo.stand_in import narrowed
from flowchef.nodes import (
    DegradationLoss,
    FlowChefApply,
    FlowChefDecode,
    FlowChefPaperSettings,
    FlowChefSampler,
    MaskedEditGuidance,
)
from flowchef.scripts.bootstrap import ROOT

SHARED = ROOT.parent / "shared"
LPIPS = SHARED / "data" / "weights" / "lpips_alex.safetensors"


def example(page):
    """The Python in a page of the manual."""
    return (ROOT / "docs" / page).read_text("utf-8").partition("```python\n")[2].partition("```")[0]


def psnr(a, b):
    return float(-10 * (a - b).square().mean().log10())


def shrunk(image, scale):
    return torch.nn.functional.avg_pool2d(image.movedim(-1, 1), scale).movedim(1, -1)


def as_kernel(values):
    return torch.as_tensor(values / values.max()).float()[None, :, :, None].expand(-1, -1, -1, 3)


def hole(height=128, width=128):
    """A box off the latent grid."""
    mask = torch.zeros(1, height, width)
    mask[:, height // 3 + 1 : 2 * height // 3 + 1, width // 3 + 1 : 2 * width // 3 + 1] = 1
    return mask


def empty(side=16, channels=16):
    return {"samples": torch.zeros(1, channels, side, side)}


def randomised(network):
    return {
        key: torch.randn(value.shape) / (value[0].numel() if value.ndim else 1) ** 0.5
        for key, value in network.state_dict().items()
    }


def paper_inputs(**changes):
    settings = {"preset": "custom", "learning_rate": 0.05, "optimizer": "Adam", "loss_scale": 1000.0, "inner_steps": 1}
    return settings | {"last_step": 10000, "cost_space": "auto", "backpropagate": False} | changes


def paper(guidance, **changes):
    return FlowChefPaperSettings.execute(guidance=guidance, **paper_inputs(**changes))[0]


@dataclass
class Studio:
    rig: rig.Rig

    @classmethod
    @torch.inference_mode()
    def load(cls, *arguments):
        parser = argparse.ArgumentParser()
        rig.add_arguments(parser)
        loaded = rig.load(parser.parse_args(map(str, arguments)))
        return cls(loaded if arguments else replace(loaded, vae=narrowed(loaded.vae)))

    def image(self, name="face_00"):
        return next(picture for picture in self.rig.report if picture.name == name).pixels.movedim(1, -1)

    def prompts(self, subject="face"):
        return self.rig.encode(subject), self.rig.encode("")

    @torch.inference_mode()
    def guide(self, image, **inputs):
        defaults = {"scale": 1, "blur_sigma": 0.0, "greyscale": False, "strength": 1.0}
        return DegradationLoss.execute(self.rig.vae, image, **defaults | inputs).args

    @torch.inference_mode()
    def edit(self, image, subject, **inputs):
        defaults = {"preset": "change object", "strength": 1.0}
        return MaskedEditGuidance.execute(self.rig.vae, image, self.rig.encode(subject), **defaults | inputs).args

    @torch.inference_mode()
    def encode(self, image):
        return nodes.VAEEncode().encode(self.rig.vae, image)[0]

    def with_cfg(self, cfg):
        return Studio(replace(self.rig, cfg=cfg))

    @torch.inference_mode()
    def sample(self, guidance, latent, steps=4, seed=1, subject="face", denoise=1.0):
        inputs = (*self.prompts(subject), latent, seed, steps, self.rig.cfg, "simple", denoise)
        return FlowChefSampler.execute(self.rig.model, *inputs, guidance)[0]

    @torch.inference_mode()
    def ksampler(self, guidance, latent, steps=4, seed=1, subject="face", sampler="euler", model=None, **options):
        model = model or self.rig.model
        model = model if guidance is None else FlowChefApply.execute(model, guidance)[0]
        inputs = (seed, steps, self.rig.cfg, sampler, "simple", *self.prompts(subject), latent)
        return nodes.common_ksampler(model, *inputs, **options)[0]

    @torch.inference_mode()
    def decode(self, latent, guidance=None):
        if guidance is None:
            return nodes.VAEDecode().decode(self.rig.vae, latent)[0]
        return FlowChefDecode.execute(latent, self.rig.vae, guidance)[0]

    def restore(self, image, steps=4, subject="face", denoise=1.0, **inputs):
        guidance, latent = self.guide(image, **inputs)
        return self.decode(self.sample(guidance, latent, steps, subject=subject, denoise=denoise), guidance)
