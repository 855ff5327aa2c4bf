"""Workflows through the real server, with the pack in a folder named ComfyUI-FlowChef."""

import asyncio
import json
import time

import aiohttp
import pytest
import torch

from flowchef.demo.workflow import node, restoration, save_input
from helpers import hole, psnr, shrunk

WISH = "strength iterations start_percent end_percent mask"
# Ids, widget order and outputs, as saved workflows and API clients rely on them. Append only.
PUBLIC = {
    "DegradationLoss": (
        "vae image scale blur_sigma greyscale strength noise mask kernel guidance video add_frames where colours "
        "megapixels focus",
        "FLOWCHEF_GUIDANCE LATENT",
    ),
    "MaskedEditGuidance": (
        "vae image source preset strength structure mask target guidance megapixels focus find_if_empty",
        "FLOWCHEF_GUIDANCE LATENT",
    ),
    "SourceHoldGuidance": ("vae image strength colour geometry allow_changes mask guidance", "FLOWCHEF_GUIDANCE"),
    "MultiviewGuidance": ("vae strength elevation arc prompts guidance", "FLOWCHEF_GUIDANCE"),
    "AnchoredIDGuidance": (f"vae encoder reference {WISH} rigid reference_mask guidance", "FLOWCHEF_GUIDANCE"),
    "StyleGuidance": (f"vae encoder reference {WISH} guidance", "FLOWCHEF_GUIDANCE"),
    "ClassifierGuidance": (f"vae encoder class_name direction {WISH} guidance", "FLOWCHEF_GUIDANCE"),
    "SegmentationGuidance": (f"vae encoder classes {WISH} label_map guidance", "FLOWCHEF_GUIDANCE"),
    "FlowChefEncoderLoader": ("name download", "FLOWCHEF_ENCODER"),
    "FlowChefFindFaces": ("encoder image", "MASK"),
    "FlowChefPaperModel": ("model kind", "MODEL"),
    "FlowChefReport": ("samples vae guidance", "IMAGE STRING"),
    "FlowChefSampler": ("model positive negative latent_image seed steps cfg scheduler denoise guidance", "LATENT"),
    "FlowChefApply": ("model guidance", "MODEL"),
    "FlowChefDecode": ("samples vae guidance", "IMAGE MASK MASK"),
    "FlowChefPaperSettings": (
        "preset learning_rate optimizer loss_scale inner_steps last_step cost_space backpropagate guidance",
        "FLOWCHEF_GUIDANCE",
    ),
}


@pytest.fixture(scope="module")
def server(host, demo):
    folder = host.server.base / "input"
    save_input(folder / "hole.png", demo.image().movedim(-1, 1), hole()[0])
    save_input(folder / "small.png", shrunk(demo.image(), 4).movedim(-1, 1)[..., :29, :31])
    return host.server


def result(server, workflow):
    return server.run(workflow)["result"].movedim(1, -1) / 255


def test_the_pack_offers_its_public_nodes_and_no_others(server):
    info = json.loads(server.request("/object_info"))
    ours = {name: each for name, each in info.items() if each["python_module"] == "custom_nodes.ComfyUI-FlowChef"}
    found = {
        name: (
            " ".join(each["input_order"]["required"] + each["input_order"].get("optional", [])),
            " ".join(each["output"]),
        )
        for name, each in ours.items()
    }
    assert found == PUBLIC
    assert {each["category"] for each in ours.values()} == {"FlowChef"}


def test_inpainting_returns_known_pixels_bit_for_bit(server, demo):
    picture = result(server, restoration("hole.png", "face"))
    assert torch.equal(picture[hole() == 0], demo.image()[hole() == 0])
    assert 20 < psnr(picture, demo.image()) < 50


def test_upscaling_and_deblurring_an_odd_size(server, demo):
    picture = result(server, restoration("small.png", "face", scale=4, blur_sigma=0.5))
    assert picture.shape == (1, 116, 124, 3)
    assert psnr(picture, demo.image()[:, :116, :124]) > 22


def test_stock_sampler_nodes_give_our_samplers_picture(server):
    ours = restoration("hole.png", "face", seed=4)
    expected = result(server, ours)
    model = {"steered": node("FlowChefApply", model=["model", 0], guidance=["restore", 0])}
    common = {"model": ["steered", 0], "positive": ["positive", 0], "negative": ["negative", 0], "cfg": 1.5}
    euler = common | {"latent_image": ["restore", 1], "steps": 8, "sampler_name": "euler", "scheduler": "simple"}
    advanced = {"add_noise": "enable", "start_at_step": 0, "end_at_step": 99, "return_with_leftover_noise": "disable"}
    parts = {
        "noise": node("RandomNoise", noise_seed=4),
        "guider": node("CFGGuider", **common),
        "euler": node("KSamplerSelect", sampler_name="euler"),
        "sigmas": node("BasicScheduler", model=["steered", 0], scheduler="simple", steps=8, denoise=1.0),
    }
    links = {"noise": ["noise", 0], "guider": ["guider", 0], "sampler": ["euler", 0], "sigmas": ["sigmas", 0]}
    for sampler in (
        node("KSampler", **euler, seed=4, denoise=1.0),
        node("KSamplerAdvanced", **euler, **advanced, noise_seed=4),
        node("SamplerCustomAdvanced", **links, latent_image=["restore", 1]),
    ):
        assert torch.equal(result(server, ours | model | parts | {"sampler": sampler}), expected)


def test_paper_settings_back_propagate(server, demo):
    workflow = restoration("hole.png", "face", steps=12)
    settings = {"learning_rate": 0.15, "optimizer": "Adam", "loss_scale": 1.0, "inner_steps": 1, "last_step": 99}
    workflow["paper"] = node(
        "FlowChefPaperSettings",
        guidance=["restore", 0],
        preset="custom",
        cost_space="auto",
        backpropagate=True,
        **settings,
    )
    workflow["sampler"]["inputs"]["guidance"] = ["paper", 0]
    workflow["decode"] = node("VAEDecode", samples=["sampler", 0], vae=["vae", 0])
    assert psnr(result(server, workflow), demo.image()) > 14


def test_errors_reach_the_user(server):
    with pytest.raises(RuntimeError, match="nothing to restore"):
        server.run(restoration("small.png", "face"))


def test_progress_and_previews_arrive_and_cancel_stops_the_run(server):
    before = result(server, restoration("hole.png", "face", seed=6))

    async def watch():
        async with aiohttp.ClientSession() as session, session.ws_connect(f"{server.url}/ws") as socket:
            job, seen, deadline = (
                server.queue(restoration("hole.png", "face", steps=9000)),
                set(),
                time.monotonic() + 60,
            )
            while not {"progress", "preview"} <= seen and time.monotonic() < deadline:
                message = await socket.receive(timeout=60)
                seen.add("preview" if message.type == aiohttp.WSMsgType.BINARY else message.json()["type"])
            return job, seen

    job, seen = asyncio.run(watch())
    server.request("/interrupt", {})
    assert {"progress", "preview"} <= seen
    with pytest.raises(RuntimeError, match="execution_interrupted"):
        server.wait(job)
    server.request("/free", {"free_memory": True})  # empties the cache, so that the picture is made again
    assert torch.equal(result(server, restoration("hole.png", "face", seed=6)), before)
