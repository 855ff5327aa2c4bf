"""The restoration workflow, in the form that the host's HTTP API takes."""

from pathlib import Path
from typing import Any

from PIL import ImageChops
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from . import MODEL, VAE


def node(kind: str, **inputs: Any) -> dict[str, Any]:
    return {"class_type": kind, "inputs": inputs}


def save_input(path: Path, picture: Tensor, mask: Tensor | None = None) -> str:
    """Saves a picture as the host's mask editor does, with the mask as transparency. Returns its name for LoadImage."""
    file = to_pil_image((255 * picture[0]).round().byte())
    if mask is not None:
        file.putalpha(ImageChops.invert(to_pil_image(mask)))
    file.save(path)
    return path.name


def restoration(file: str, subject: str, seed: int = 0, steps: int = 8, **damage: Any) -> dict[str, Any]:
    """`damage` holds inputs of DegradationLoss. The picture comes from the node called "result"."""
    settings = {"scale": 1, "blur_sigma": 0.0, "greyscale": False, "strength": 1.0} | damage
    vae, guidance = ["vae", 0], ["restore", 0]
    return {
        "model": node("UNETLoader", unet_name=MODEL.name, weight_dtype="default"),
        "vae": node("VAELoader", vae_name=VAE.name),
        "picture": node("LoadImage", image=file),
        "positive": node("FlowChefDemoPrompt", subject=subject),
        "negative": node("FlowChefDemoPrompt", subject=""),
        "restore": node("DegradationLoss", vae=vae, image=["picture", 0], mask=["picture", 1], **settings),
        "sampler": node(
            "FlowChefSampler",
            model=["model", 0],
            guidance=guidance,
            positive=["positive", 0],
            negative=["negative", 0],
            latent_image=["restore", 1],
            seed=seed,
            steps=steps,
            cfg=1.5,
            scheduler="simple",
            denoise=1.0,
        ),
        "decode": node("FlowChefDecode", samples=["sampler", 0], vae=vae, guidance=guidance),
        "result": node("PreviewImage", images=["decode", 0]),
    }
