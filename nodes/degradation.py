import torch
import torch.nn.functional as F
from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.restore.diagnosis import Hints
from ..cost_functions.restore.operators import Operator, blur_kernel
from ..cost_functions.restore.undo import undo
from ..cost_functions.restore.video import Video
from ..host import images
from ..host.codec import timing_of
from ..host.guidance import Canvas, Link, Socket, chain
from ..steering.timing import ONE_FRAME
from .schema import EARLIER, GUIDANCE, LATENT, MODEL_VAE, fraction, schema


class DegradationLoss(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Restore: inpaint, upscale, deblur (FlowChef)",
            "Fills holes, enlarges, colourises, and removes the blur and noise that it measures.",
            [
                MODEL_VAE,
                io.Image.Input("image", tooltip="The picture as you have it."),
                io.Int.Input("scale", default=1, min=1, max=16, tooltip="How many times larger the result is."),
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
                fraction("strength", 1.0, "1 holds the picture to the end; 0.5 lets go half way; 0 is off."),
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
        scale: int,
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
    ) -> io.NodeOutput:
        most = max(images.count(image, mask), images.count(image if colours is None else colours, where))
        images.check_size(most + add_frames, scale * image.shape[1], scale * image.shape[2])
        path = None if kernel is None else images.to_kernel(kernel)
        picture = images.to_picture(image)
        size = picture.shape[-2:]
        free = images.to_mask(mask, size)
        given = {"image": picture, "mask": torch.ones_like(picture[:1, :1]) if free is None else 1 - free}
        if (region := images.to_mask(where, size, "where")) is not None:
            given["where"] = region
        if colours is not None:
            given["colours"] = images.to_painting(colours, size)
        count = images.common_batch(**{name: len(each) for name, each in given.items()})
        timing = timing_of(vae, count + add_frames) if video or add_frames else ONE_FRAME
        given = {name: each.expand(count, -1, -1, -1) for name, each in given.items()}
        if add_frames:
            given = {name: F.pad(each, (0, 0, 0, 0, 0, 0, 0, add_frames)) for name, each in given.items()}
        operator = Operator(scale, blur_kernel(max(0, blur_sigma), path), greyscale or colours is not None)
        hints, known = Hints(operator, None if noise < 0 else noise, blur_sigma < 0), given["mask"]
        if hints.is_empty and known.min() == 1:
            raise ValueError(
                "There is nothing to restore. Paint a mask, set blur_sigma to -1 to have blur and noise measured, "
                "or set scale or greyscale."
            )
        is_video = timing.frames > 1
        goal = undo(hints, given["image"], known, vae.device, is_video, given.get("where"), given.get("colours"))
        canvas, strength = Canvas.of(vae, goal.guess, timing), strength if known.any() else 0
        link = Link(Video(goal, timing, vae.device) if is_video else goal, strength, vae, canvas, len(canvas.samples))
        return io.NodeOutput(chain(guidance, link), {"samples": canvas.samples})
