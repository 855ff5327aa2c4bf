"""Passes through the VAE between steps: tiles, the tiny stand-in, and the host's other VAE classes."""

from inspect import signature
from types import SimpleNamespace

import comfy.latent_formats
import comfy.model_management
import comfy.sd
import folder_paths
import pytest
import torch
import torch.nn.functional as F
from comfy.ldm.wan.vae import WanVAE
from comfy.taesd.taehv import TAEHV
from comfy.taesd.taesd import TAESD
from safetensors.torch import load_file, save_file

import families
from flowchef import demo as demo_files
from flowchef.benchmarks.full_size import flux_autoencoder
from flowchef.host import codec, stand_in
from flowchef.host.guidance import Canvas
from flowchef.host.patch import steer
from flowchef.nodes import SourceHoldGuidance
from helpers import SHARED, hole, psnr, randomised, shrunk


@pytest.mark.parametrize(
    ("network", "latent_format"),
    [
        (flux_autoencoder, comfy.latent_formats.Flux()),
        (lambda: WanVAE(dim=8, z_dim=16, temperal_downsample=[False, True, True]), comfy.latent_formats.Wan21()),
    ],
    ids=["flux", "wan"],
)
@torch.inference_mode()
def test_the_codec_agrees_with_the_host_on_a_batch_of_odd_stills(network, latent_format):
    vae, picture = comfy.sd.VAE(sd=randomised(network()), dtype=torch.float32), torch.rand(2, 3, 21, 30)
    ours = codec.VaeCodec(vae, latent_format, picture.shape[-2:])
    samples = codec.encode_stills(vae, picture)
    latent = ours.from_samples(samples)
    assert latent.shape == (2, 16, 3, 4)
    torch.testing.assert_close(ours.encode(picture), latent, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        ours.decode(latent).clamp(0, 1), codec.decode_frames(vae, samples)[..., :21, :30], atol=1e-3, rtol=0
    )


@torch.inference_mode()
def test_tiles_give_the_same_picture_when_memory_is_short(demo, monkeypatch):
    picture, parts = (
        demo.image().movedim(-1, 1).repeat(1, 1, 1, 5)[..., :620],
        (demo.rig.vae, comfy.latent_formats.SD3()),
    )
    codec.encode_stills(demo.rig.vae, picture[..., :8, :8])  # loads the VAE
    whole = codec.VaeCodec(*parts, picture.shape[-2:])
    monkeypatch.setattr(comfy.model_management, "get_total_memory", lambda _: 1e6)
    tiled, latent = codec.VaeCodec(*parts, picture.shape[-2:]), whole.encode(picture)
    assert tiled.tile**2 < latent[0, 0].numel() < whole.tile**2
    assert (tiled.encode(picture) - latent).square().mean().sqrt() < 0.05 * latent.std()
    assert psnr(tiled.decode(latent), whole.decode(latent)) > 40


@torch.inference_mode()
def test_tiles_agree_in_colour_on_a_vae_that_normalises():
    vae, picture = families.sd_vae(), torch.rand(1, 3, 32, 384) * torch.linspace(1, 0, 384) ** 2
    for name, weight in vae.first_stage_model.named_parameters():
        weight *= "attn" not in name  # a trained VAE's attention does little, and a random one's much
    latent = codec.encode_stills(vae, picture).to(vae.device)
    ours = codec.VaeCodec(vae, comfy.latent_formats.LatentFormat(), picture.shape[-2:])
    whole = ours.decode(latent)
    alone = torch.cat([ours.decode(half) for half in latent.chunk(2, 3)], 3)
    ours.tile = 12
    tints = [F.avg_pool2d(each - whole, 32).abs().max() * 255 for each in (ours.decode(latent), alone)]
    assert tints[0] < 1 and tints[1] > 5


def test_a_seed_gives_one_picture_whatever_memory_is_free(demo, monkeypatch):
    image = demo.image()[:, :32].repeat(1, 1, 3, 1).repeat(1, 6, 1, 1)  # over the least tile
    with torch.inference_mode():
        jobs = [demo.edit(image, "rose"), (SourceHoldGuidance.execute(demo.rig.vae, image, 1)[0], demo.encode(image))]
    studio = demo.with_cfg(1.0)  # the host's own batching of a CFG pair goes by free memory
    usual = [studio.sample(*job, 2, denoise=0.3)["samples"] for job in jobs]
    little = lambda _=None, torch_free_too=False: (2e8, 2e8) if torch_free_too else 2e8  # noqa: E731
    monkeypatch.setattr(comfy.model_management, "get_free_memory", little)
    for job, expected in zip(jobs, usual, strict=True):
        assert torch.equal(studio.sample(*job, 2, denoise=0.3)["samples"], expected)


@pytest.mark.skipif("image_channels" not in signature(WanVAE).parameters, reason="this host has no VAE with alpha")
@torch.inference_mode()
def test_a_vae_with_alpha():
    network = WanVAE(dim=8, z_dim=16, temperal_downsample=[False, True, True], image_channels=4, conv_out_channels=4)
    vae, picture = comfy.sd.VAE(sd=randomised(network), dtype=torch.float32), torch.rand(1, 3, 16, 24)
    ours = codec.VaeCodec(vae, comfy.latent_formats.Wan21(), picture.shape[-2:])
    latent = ours.from_samples(codec.encode_stills(vae, picture))
    torch.testing.assert_close(ours.encode(picture), latent, atol=1e-3, rtol=0)
    assert vae.output_channels == 4 and ours.decode(latent).shape == picture.shape


@pytest.fixture
def approx(tmp_path, monkeypatch):
    """An empty models/vae_approx."""
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "vae_approx", ([str(tmp_path)], {".safetensors"}))
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    return tmp_path


def save_pair(weights, folder, name):
    for half in ("encoder", "decoder"):
        part = {key.partition(".")[2]: value for key, value in weights.items() if half in key}
        save_file(part, folder / f"{name}_{half}.safetensors")
    folder_paths.filename_list_cache.clear()


def tinted_demo_vae():
    weights = load_file(demo_files.VAE)
    weights["taesd_decoder.19.bias"] += torch.tensor([0.06, 0, -0.06])
    weights["taesd_encoder.14.bias"] += 0.2
    return weights


def taesd3():
    file = SHARED / "data" / "weights" / "taesd3_fp8_rounded.safetensors"
    if not file.exists():
        pytest.skip("TAESD3 is not beside this checkout")
    return load_file(file)


@pytest.mark.parametrize("weights", [tinted_demo_vae, taesd3])
@pytest.mark.parametrize("inputs", [{"scale": 4}, {"mask": hole()}], ids=["upscale", "inpaint"])
def test_an_installed_tiny_vae_stands_in_and_shifts_no_colours(demo, weights, inputs, approx, monkeypatch):
    guidance, latent = demo.guide(shrunk(demo.image(), inputs.get("scale", 1)), **inputs)
    with_real = demo.decode(demo.sample(guidance, latent, 8))
    save_pair(weights(), approx, "taesd3")
    with torch.inference_mode(), monkeypatch.context() as unused:
        model = steer(demo.rig.model, guidance)
        unused.setattr(demo.rig.vae, "first_stage_model", None)
        samples = demo.ksampler(None, latent, 8, model=model)
    assert (demo.decode(samples) - with_real).mean((0, 1, 2)).abs().max() < 2 / 255


def test_a_tiny_vae_of_another_latent_space_is_passed_over(demo, approx):
    job = demo.guide(demo.image()[:, :16, :16], scale=2)
    expected, weights = demo.sample(*job), load_file(demo_files.VAE)
    weights["taesd_decoder.1.weight"] = weights["taesd_decoder.1.weight"].roll(1, 1)
    save_pair(weights, approx, "taesd3")
    assert torch.equal(demo.sample(*job)["samples"], expected["samples"])


@pytest.mark.parametrize("family", ["Wan21", "Flux2"])
@torch.inference_mode()
def test_the_tiny_vaes_of_other_families_fit_their_latents(family, approx, monkeypatch):
    latent_format = getattr(comfy.latent_formats, family)()
    if family == "Wan21":
        cell, samples = 8, torch.randn(1, 16, 1, 3, 5)
        save_file(randomised(TAEHV(16)), approx / "lighttaew2_1.safetensors")
    elif latent_format.taesd_decoder_name:
        cell, samples = 16, torch.randn(1, 128, 3, 5)
        save_pair(randomised(TAESD(latent_channels=128)), approx, "taef2")
    else:
        pytest.skip("this host has no tiny autoencoder for FLUX.2")
    monkeypatch.setattr(stand_in, "TOLERANCE", float("inf"))  # the weights are random
    picture = torch.rand(1, 3, 3 * cell - 3, 5 * cell - 1)
    real = SimpleNamespace(
        spacial_compression_encode=lambda: cell,
        latent_channels=samples.shape[1],
        encode=lambda _: torch.randn(*samples.shape[:-2], stand_in.PROBE, stand_in.PROBE),
    )
    tiny = stand_in.find_tiny_vae(latent_format, real)
    ours = stand_in.StandInCodec(tiny, latent_format, Canvas(picture, samples), cell)
    latent = ours.encode(picture)
    assert latent.shape == codec.fold(samples).shape
    assert ours.decode(latent).shape == picture.shape


def test_the_vae_is_loaded_once_with_the_model_and_with_room_for_a_pass(demo, monkeypatch):
    guidance, latent = demo.guide(demo.image()[:, :16, :16], scale=2)
    loads, load = [], comfy.model_management.load_models_gpu

    def record(models, **options):
        loads.append([patcher.model for patcher in models])
        assert 1e8 <= options["minimum_memory_required"] < 2e8
        return load(models, **options)

    monkeypatch.setattr(comfy.model_management, "load_models_gpu", record)
    monkeypatch.setattr(codec.VaeCodec, "memory", lambda *_: 1e8)
    demo.ksampler(None, latent, model=steer(demo.rig.model, guidance))
    assert loads == [[demo.rig.model.model, demo.rig.vae.first_stage_model]]
