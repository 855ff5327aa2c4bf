"""Builds workflows as Python expressions, and runs them through the real server and its executor."""

import hashlib
import json
import uuid
from dataclasses import dataclass, replace

import torch

from flowchef import demo
from flowchef.demo.server import Server
from flowchef.demo.workflow import node
from helpers import paper_inputs


@dataclass(frozen=True, eq=False)
class Link:
    kind: str
    inputs: dict
    output: int = 0

    def __getitem__(self, output):
        return replace(self, output=output)


class Nodes:
    def __getattr__(self, kind):
        return lambda **inputs: Link(kind, {name: value for name, value in inputs.items() if value is not None})


N = Nodes()
MODEL, VAE = N.UNETLoader(unet_name=demo.MODEL.name, weight_dtype="default"), N.FlowChefDemoModel()[2]


@dataclass(frozen=True)
class Remote:
    """As helpers.Studio, except that nothing runs until a result is fetched."""

    server: Server
    model: Link = MODEL
    vae: Link = VAE
    prompt: Link | None = None
    cfg: float = 1.5

    def family(self, name):
        built = N.Family(name=name)
        return replace(self, model=built[0], vae=built[1], prompt=built[2], cfg=1.0)

    def workflow(self, link):
        """In the API's form. Equal nodes get equal ids, so the host's cache works as for a user."""
        nodes = {}

        def add(name, value):
            if isinstance(value, torch.Tensor | dict):
                tensor = value["samples"] if isinstance(value, dict) else value
                file = hashlib.sha256(f"{tensor.shape}{tensor.dtype}".encode() + tensor.numpy().tobytes()).hexdigest()
                if not (path := self.server.base / "input" / file).exists():  # a queued prompt may be reading it
                    torch.save(value if isinstance(value, dict) else value.clone(), path)
                value = N.Given(file=file)[2 if isinstance(value, dict) else int("mask" in name or name == "where")]
            if not isinstance(value, Link):
                return value
            entry = node(value.kind, **{key: add(key, each) for key, each in value.inputs.items()})
            key = f"{value.kind} {hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:8]}"
            nodes[key] = entry
            return [key, value.output]

        add("", link)
        return nodes

    def fetch(self, **value):
        """One `image`, `latent` or `text`."""
        file = self.server.base / "output" / uuid.uuid4().hex
        self.server.run(self.workflow(N.Keep(file=file.name, **value)))
        return torch.load(file, weights_only=True)

    def encode(self, subject):
        return self.prompt or N.FlowChefDemoPrompt(subject=subject)

    def guide(self, image, **inputs):
        defaults = {"scale": 1, "blur_sigma": 0.0, "greyscale": False, "strength": 1.0}
        made = N.DegradationLoss(vae=self.vae, image=image, **defaults | inputs)
        return made[0], made[1]

    def edit(self, image, subject, **inputs):
        defaults = {"preset": "change object", "strength": 1.0, "source": self.encode(subject)}
        made = N.MaskedEditGuidance(vae=self.vae, image=image, **defaults | inputs)
        return made[0], made[1]

    def hold(self, image, **inputs):
        return N.SourceHoldGuidance(vae=self.vae, image=image, **{"strength": 1.0} | inputs)

    def soft(self, kind, network, **inputs):
        inputs = {"strength": 1.0, "iterations": 0, "encoder": N.FlowChefEncoderLoader(name=network)} | inputs
        return getattr(N, kind)(vae=self.vae, **inputs)

    def paper(self, guidance, **changes):
        return N.FlowChefPaperSettings(guidance=guidance, **paper_inputs(**changes))

    def _settings(self, latent, steps, subject):
        prompts = {"positive": self.encode(subject), "negative": self.encode("")}
        return {"latent_image": latent, "steps": steps, "cfg": self.cfg, "scheduler": "simple"} | prompts

    def sample(self, guidance, latent, steps=4, seed=1, subject="face", denoise=1.0):
        settings = self._settings(latent, steps, subject)
        return N.FlowChefSampler(model=self.model, guidance=guidance, seed=seed, denoise=denoise, **settings)

    def ksampler(self, guidance, latent, steps=4, seed=1, subject="face", start=0, end=10000, **changes):
        model = self.model if guidance is None else N.FlowChefApply(model=self.model, guidance=guidance)
        settings = self._settings(latent, steps, subject) | {"model": model, "sampler_name": "euler"} | changes
        noise = {"add_noise": "disable" if start else "enable", "return_with_leftover_noise": "enable"}
        return N.KSamplerAdvanced(noise_seed=seed, start_at_step=start, end_at_step=end, **noise | settings)

    def decode(self, latent, guidance=None):
        decoder = N.VAEDecode if guidance is None else N.FlowChefDecode
        return self.fetch(image=decoder(samples=latent, vae=self.vae, guidance=guidance))

    def run(self, guidance, latent, *args, **kwargs):
        return self.decode(self.sample(guidance, latent, *args, **kwargs), guidance)

    def restore(self, image, steps=4, subject="face", denoise=1.0, **inputs):
        return self.run(*self.guide(image, **inputs), steps, subject=subject, denoise=denoise)
