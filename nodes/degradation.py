import math
from dataclasses import replace

from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.brief import MEGAPIXEL, Brief
from ..cost_functions.restore.diagnosis import Hints
from ..cost_functions.restore.operators import Operator, blur_kernel
from ..host import images
from ..host.chain import Socket, as_guidance, chain_brief
from ..host.codec import timing_of
from ..steering.timing import ONE_FRAME
from .schema import CONNECT_MASK, EARLIER, FRAMING, GUIDANCE, LATENT, MODEL_VAE, PAINT_MASK, fraction, schema


class DegradationLoss(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            # Older editors search only the words that begin in the first 30 characters.
            "Restore (FlowChef): outpaint, colourise, inpaint, upscale, deblur",
            "Fills holes, enlarges, colourises, and removes the blur and noise that it measures.",
            [
                MODEL_VAE,
                io.Image.Input("image", tooltip="The picture as you have it."),
                io.MultiType.Input(
                    io.Float.Input(
                        "scale",
                        default=1.0,
                        min=1.0,
                        max=16.0,
                        step=0.01,
                        tooltip="How many times larger the result is.",
                    ),
                    [io.Int],
                ),
                io.Float.Input(
                    "blur_sigma",
                    default=0.0,
                    min=-1.0,
                    max=64.0,
                    step=0.1,
                    tooltip="-1 measures the blur: soft focus, missed focus or shake. Or a Gaussian's, in pixels.",
                ),
                io.Boolean.Input(
                    "greyscale", default=False, tooltip="The colour was lost: keep the brightness and invent colours."
                ),
                fraction("strength", 1.0, "The share of the steps in which the picture is held. 0 is off."),
                io.Float.Input(
                    "noise",
                    default=-1.0,
                    min=-1.0,
                    max=1.0,
                    step=0.005,
                    optional=True,
                    tooltip="Grain and JPEG error to leave out: 0.02 is mild, 0.1 heavy. -1 measures it.",
                ),
                io.Mask.Input("mask", optional=True, tooltip="White is repainted, black is kept."),
                io.Image.Input(
                    "kernel",
                    optional=True,
                    tooltip="The path of a motion blur, white on black, in pixels of the result.",
                ),
                EARLIER,
                io.Boolean.Input(
                    "video", default=False, optional=True, tooltip="The images are the frames of one clip, as for Wan."
                ),
                io.Int.Input(
                    "add_frames",
                    default=0,
                    min=0,
                    max=4096,
                    optional=True,
                    tooltip="New frames that continue the clip.",
                ),
                io.Mask.Input(
                    "where", optional=True, tooltip="Restore only the white part, and keep the rest as it is."
                ),
                io.Image.Input(
                    "colours", optional=True, tooltip="To colourise: the picture with dabs of colour painted on it."
                ),
                *FRAMING,
            ],
            [GUIDANCE, LATENT],
            aliases=[
                "inpaint",
                "outpaint",
                "upscale",
                "super resolution",
                "deblur",
                "sharpen",
                "denoise",
                "colorize",
                "colourise",
                "video",
            ],
        )

    @classmethod
    def execute(
        cls,
        vae: VAE,
        image: Tensor,
        scale: float,
        blur_sigma: float,
        greyscale: bool,
        strength: float,
        noise: float = -1.0,
        mask: Tensor | None = None,
        kernel: Tensor | None = None,
        guidance: Socket | None = None,
        video: bool = False,
        add_frames: int = 0,
        where: Tensor | None = None,
        colours: Tensor | None = None,
        megapixels: float = 1.0,
        focus: str = "auto",
    ) -> io.NodeOutput:
        scale = round(float(scale), 4)
        most = max(images.count(image, mask), images.count(image if colours is None else colours, where))
        images.check_size(most + add_frames, round(scale * image.shape[1]), round(scale * image.shape[2]))
        path = None if kernel is None else images.to_kernel(kernel)
        picture = images.to_picture(image)
        size = picture.shape[-2:]
        hole, region = images.to_mask(mask, size), images.to_mask(where, size, "where")
        painting = None if colours is None else images.to_painting(colours, size)
        given = {"image": picture, "mask": hole, "where": region, "colours": painting}
        count = images.common_batch(**{name: len(each) for name, each in given.items() if each is not None})
        operator = Operator(math.ceil(scale), blur_kernel(max(0, blur_sigma), path), greyscale or colours is not None)
        hints = Hints(operator, None if noise < 0 else noise, blur_sigma < 0)
        if hints.is_empty and hole is None and not add_frames and strength and not as_guidance(guidance).has_turntable:
            raise ValueError(
                f"There is nothing to restore. {CONNECT_MASK if mask is None else PAINT_MASK} Or set blur_sigma to -1 "
                "to have blur and noise measured, or set scale or greyscale."
            )
        timing = timing_of(vae, count + add_frames) if video or add_frames else ONE_FRAME
        brief = Brief(picture, strength, hole, hints, region, region, painting, timing=timing)
        brief = replace(brief, zoom=scale, area=megapixels * MEGAPIXEL, focus=focus)
        result = chain_brief(guidance, replace(brief, transparency=images.transparency(image)), vae)
        return io.NodeOutput(result, result.latent)
