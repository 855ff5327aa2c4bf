from dataclasses import replace

from comfy_api.latest import io

from ..cost_functions.published import Published
from ..host.chain import Socket, as_guidance
from ..steering.published.flowchef import OPTIMISERS, PaperSettings
from ..steering.published.presets import PRESETS, Recipe
from .schema import WANTED, GuidanceSocket, schema

THROUGH_DECODER = {"auto": None, "latent": False, "through the decoder": True}


class FlowChefPaperSettings(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Paper settings (FlowChef)",
            "Runs the algorithm as published, for study. Without this node, results are better and faster.",
            [
                io.Combo.Input(
                    "preset",
                    [*PRESETS, "custom"],
                    tooltip="The paper's values, rescaled to your size and steps; custom uses the next three.",
                ),
                io.Float.Input(
                    "learning_rate", default=0.02, min=0.0, max=1e6, step=0.001, tooltip="For the custom preset."
                ),
                io.Combo.Input("optimizer", list(OPTIMISERS), tooltip="For the custom preset. Made anew at each step."),
                io.Float.Input(
                    "loss_scale",
                    default=1000.0,
                    min=0.0,
                    max=1e9,
                    step=0.001,
                    tooltip="For the custom preset. Times the mean squared error.",
                ),
                io.Int.Input(
                    "inner_steps", default=1, min=1, max=100, tooltip="Optimiser steps in each sampling step."
                ),
                io.Int.Input(
                    "last_step", default=10000, min=0, max=10000, tooltip="Steering stops after this many steps."
                ),
                io.Combo.Input(
                    "cost_space",
                    list(THROUGH_DECODER),
                    tooltip="auto: latent for a mask alone, else through the decoder.",
                ),
                io.Boolean.Input(
                    "backpropagate", default=False, tooltip="Take gradients through the model. Needs far more memory."
                ),
                WANTED,
            ],
            [
                GuidanceSocket.Output(
                    display_name="guidance", tooltip="The same goals, reached by the published algorithm."
                )
            ],
        )

    @classmethod
    def execute(
        cls,
        preset: str,
        learning_rate: float,
        optimizer: str,
        loss_scale: float,
        inner_steps: int,
        last_step: int,
        cost_space: str,
        backpropagate: bool,
        guidance: Socket | None = None,
    ) -> io.NodeOutput:
        recipe = Recipe(optimizer, learning_rate, loss_scale, loss_scale) if preset == "custom" else PRESETS[preset]
        settings = PaperSettings(recipe, inner_steps, last_step, THROUGH_DECODER[cost_space], backpropagate, preset)
        return io.NodeOutput(replace(as_guidance(guidance), published=Published(settings)))
