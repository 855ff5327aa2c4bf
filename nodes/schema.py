"""What the nodes' schemas share."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io

GuidanceSocket = io.Custom("FLOWCHEF_GUIDANCE")
EncoderSocket = io.Custom("FLOWCHEF_ENCODER")

MODEL_VAE = io.Vae.Input("vae", tooltip="The model's VAE.")
EARLIER = GuidanceSocket.Input("guidance", optional=True, tooltip="Another guidance to satisfy as well.")
# Optional, so that a graph still runs when its only goal is bypassed or muted.
WANTED = GuidanceSocket.Input("guidance", optional=True, tooltip="What the picture must satisfy.")
GUIDANCE = GuidanceSocket.Output(display_name="guidance", tooltip="For the sampler and for Exact decode.")
LATENT = io.Latent.Output("latent", tooltip="The latent to start from, at the size of the result.")
FRAMING = [
    io.Float.Input(
        "megapixels",
        default=1.0,
        min=0.01,
        max=16.0,
        step=0.01,
        optional=True,
        tooltip="The size at which the model works best.",
    ),
    io.Combo.Input(
        "focus",
        ["auto", "mask", "whole"],
        default="auto",
        optional=True,
        tooltip="auto crops or tiles a large picture. mask also enlarges a small place. whole does neither.",
    ),
]
RESULT = [
    io.Latent.Input("samples", tooltip="The sampler's result."),
    MODEL_VAE,
    GuidanceSocket.Input("guidance", optional=True, tooltip="The guidance that steered the sampler."),
]
CONNECT_MASK = "No mask is connected: to inpaint, connect the MASK output of Load Image to the mask input."
PAINT_MASK = 'The mask is empty: right-click the picture, choose "Open in MaskEditor | Image Canvas", paint and save.'


def schema(
    node: type, name: str, description: str, inputs: list[Any], outputs: list[Any], aliases: Sequence[str] = ()
) -> io.Schema:
    result = io.Schema(node.__name__, name, "FlowChef", inputs, outputs, description=description)
    result.search_aliases = list(aliases)  # not an argument, since ComfyUI 0.3.75 has no such field
    return result


def fraction(name: str, default: float, tooltip: str, optional: bool = False) -> io.Float.Input:
    return io.Float.Input(name, default=default, min=0.0, max=1.0, step=0.05, optional=optional, tooltip=tooltip)


def soft_inputs(iterations: int, mask: str) -> list[Any]:
    """What every soft goal has. `mask` is its tooltip."""
    return [
        io.Float.Input("strength", default=1.0, min=0.0, max=4.0, step=0.05, tooltip="How hard it steers. 0 is off."),
        io.Int.Input(
            "iterations",
            default=iterations,
            min=min(0, iterations),
            max=1000,
            optional=True,
            tooltip="Extra model calls, for a closer and more natural result. 0 is a single pass."
            + " -1 suits the subject." * (iterations < 0),
        ),
        fraction(
            "start_percent", 0.0, "How far through the steps it starts. Later keeps more of the seed's picture.", True
        ),
        fraction("end_percent", 1.0, "How far through the steps it stops.", True),
        io.Mask.Input("mask", optional=True, tooltip=mask),
    ]
