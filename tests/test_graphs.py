"""The graphs that users put the pack in, through the real executor."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

import judging
from flowchef.demo import MODEL
from helpers import hole, psnr
from remote import N

KEPT = hole() == 0


@pytest.fixture
def job(host, demo):
    return host.guide(demo.image(), mask=hole())


def follows(host, demo, samples):
    """With the stock decoder, which puts nothing back."""
    return psnr(host.decode(samples)[KEPT], demo.image()[KEPT]) > 24


@pytest.mark.parametrize("kind", ["restore", "edit"])
def test_steering_carries_through_two_models_a_lower_denoise_and_a_noise_mask(host, demo, job, kind):
    guidance, latent = job if kind == "restore" else host.edit(demo.image(), "rose", mask=hole())
    other = replace(host, model=N.UNETLoader(unet_name=MODEL.name, weight_dtype="fp8_e4m3fn"))
    assert follows(host, demo, other.ksampler(guidance, host.ksampler(guidance, latent, 8, end=4), 8, start=4))
    assert follows(host, demo, host.sample(guidance, latent, denoise=0.6))
    assert follows(host, demo, host.sample(guidance, N.SetLatentNoiseMask(samples=latent, mask=hole().roll(20, 2))))


@pytest.fixture(scope="module")
def lora(host):
    name, weight = next((key, each) for key, each in load_file(MODEL).items() if key.endswith("x_block.mlp.fc1.weight"))
    name, folder = "diffusion_model." + name.removesuffix(".weight"), host.server.base / "models" / "loras"
    folder.mkdir(exist_ok=True)
    parts = {"lora_up": torch.randn(weight.shape[0], 2), "lora_down": torch.randn(2, weight.shape[1])}
    save_file({f"{name}.{key}.weight": 0.1 * each for key, each in parts.items()}, folder / "random.safetensors")
    return "random.safetensors"


@pytest.mark.parametrize("kind", ["LoraLoaderModelOnly", "ModelSamplingFlux", "CFGZeroStar", "RescaleCFG"])
def test_another_patch_takes_effect_in_either_order(host, demo, job, lora, kind):
    inputs = {
        "LoraLoaderModelOnly": {"lora_name": lora, "strength_model": 1.0},
        "ModelSamplingFlux": {"max_shift": 2.0, "base_shift": 0.5, "width": 1024, "height": 1024},
        "RescaleCFG": {"multiplier": 0.7},
    }.get(kind, {})
    if kind == "ModelSamplingFlux":  # it gives the model another kind of timestep
        host = host.family("Flux.1")
    patch = getattr(N, kind)
    first = replace(host, model=patch(model=host.model, **inputs)).ksampler(*job)
    last = host.ksampler(None, job[1], model=patch(model=N.FlowChefApply(model=host.model, guidance=job[0]), **inputs))
    assert torch.equal(host.decode(first), host.decode(last))
    if kind == "ModelSamplingFlux":  # random weights fill the hole with values so large that they spill over its rim
        assert psnr(host.decode(first)[:, :24], demo.image()[:, :24]) > 30
    else:
        assert follows(host, demo, first)
    assert not torch.equal(host.decode(first), host.decode(host.ksampler(*job)))


@pytest.mark.parametrize("kind", ["restore", "edit"])
def test_a_controlnet_takes_effect_too(host, demo, job, kind):
    job = job if kind == "restore" else host.edit(demo.image(), "rose", mask=hole())
    prompts = {"positive": host.encode("face"), "negative": host.encode("")}
    settings = {"image": demo.image("rose_00"), "vae": host.vae, "strength": 0.1, "start_percent": 0, "end_percent": 1}
    both = N.ControlNetApplyAdvanced(control_net=N.RandomControlNet(model=host.model), **prompts, **settings)
    samples = host.ksampler(*job, positive=both[0], negative=both[1])
    assert follows(host, demo, samples) and not torch.equal(host.decode(samples), host.decode(host.ksampler(*job)))


def test_a_latent_or_vae_that_does_not_fit_is_named_with_what_was_expected(host, demo, job):
    with pytest.raises(RuntimeError, match="64 x 96 pixels, but the guidance is for 128 x 128"):
        host.run(job[0], N.EmptySD3LatentImage(width=64, height=96, batch_size=1))
    for family, message in (
        ("FLUX.2", "128 channels.*SD3: 16"),
        ("Wan 2.1", "16 channels, 3-D.*SD3: 16 channels, 2-D"),
    ):
        with pytest.raises(RuntimeError, match=message):
            host.run(*host.family(family).guide(demo.image()[:, :32, :32], mask=hole()))


def test_models_with_no_noise_are_refused(host, job):
    diffusion = replace(host, model=N.ModelSamplingDiscrete(model=host.model, sampling="img_to_img", zsnr=False))
    with pytest.raises(RuntimeError, match=r"turns a picture into another.*Flux"):
        diffusion.run(*job)


def test_weights_that_are_missing_damaged_deep_or_of_the_wrong_kind(host, demo, job):
    def run(name):
        return host.run(host.soft("StyleGuidance", name, reference=demo.image()), job[1], 2)

    folder = host.server.base / "models" / "flowchef"
    whole = (folder / "dino" / "model.safetensors").read_bytes()
    (folder / "cut.safetensors").write_bytes(whole[:-9])
    (folder / "deep").mkdir()
    (folder / "deep" / "small.safetensors").write_bytes(whole)
    assert torch.equal(run("small.safetensors"), run("dino"))
    torch.manual_seed(1)
    judging.dino().save_pretrained(folder / "deep" / "other")
    (folder / "deep" / "other" / "model.safetensors").replace(folder / "deep" / "small.safetensors")
    assert not torch.equal(run("small.safetensors"), run("dino"))  # the host's cache has noticed
    for name in ("missing.onnx", "cut.safetensors", "../vae/flowchef_demo_vae.safetensors"):
        with pytest.raises(RuntimeError, match=rf"(?s){name}.*models.+flowchef.*huggingface.co"):
            run(name)
    with pytest.raises(RuntimeError, match="classifier is an image classifier, but this node needs DINOv2"):
        run("classifier")


@judging.needs_faces
def test_references_with_no_face_several_or_a_tiny_one(host, demo, job):
    def report(reference, subject="face"):
        guidance = host.soft("AnchoredIDGuidance", judging.SFACE.name, reference=reference)
        samples = host.sample(guidance, job[1], subject=subject)
        return host.fetch(text=N.FlowChefReport(samples=samples, vae=host.vae, guidance=guidance)[1])

    def small(step, margin):
        return F.pad(demo.image("face_01")[:, ::step, ::step], (0, 0, *[margin] * 4), value=0.5)

    for reference in (demo.image("daisy_00"), small(8, 500)):
        with pytest.raises(RuntimeError, match="No face was found in reference picture 1"):
            report(reference)
    assert "%" in report(torch.cat([demo.image(), small(2, 32)], 2))
    assert "no face was found" in report(demo.image(), "tulip")


@pytest.mark.parametrize("cache", ["EasyCache", "LazyCache"])
@pytest.mark.parametrize("kind", ["edit", "tiles"])
def test_a_cache_does_not_answer_extra_calls(host, demo, cache, kind):
    image = demo.image()[:, ::2, ::2]
    job = host.edit(image, "rose") if kind == "edit" else host.guide(image, scale=3, megapixels=0.01)
    settings = {"reuse_threshold": 3.0, "start_percent": 0.0, "end_percent": 1.0, "verbose": False}
    cached = replace(host, model=getattr(N, cache)(model=host.model, **settings))
    assert torch.equal(cached.run(*job), host.run(*job))


def test_a_clip_is_steered_in_context_windows(host, demo):
    wan, clip = host.family("Wan 2.1"), demo.image()[:, :16, :32].expand(29, -1, -1, -1).contiguous()
    settings = {"context_length": 4, "context_overlap": 2, "context_schedule": "standard_static", "context_stride": 1}
    settings |= {"closed_loop": False, "fuse_method": "pyramid", "dim": 2, "freenoise": False}
    settings |= {"cond_retain_index_list": "", "latent_retain_index_list": "", "split_conds_to_windows": False}
    windowed = replace(wan, model=N.ContextWindowsManual(model=wan.model, causal_window_fix=True, **settings))
    guidance, latent = wan.guide(clip, mask=torch.nn.functional.pad(hole(16, 8), (0, 24)), video=True)
    given = host.fetch(latent=latent)["samples"]
    held, plain = (host.fetch(latent=windowed.ksampler(each, latent))["samples"] - given for each in (guidance, None))
    assert held[..., -1].abs().mean() < 0.1 * plain[..., -1].abs().mean()
