"""Pictures and masks as users really bring them, through the real executor, for each node that they can reach."""

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import hole, psnr, shrunk
from remote import N

START = N.EmptySD3LatentImage(width=48, height=48, batch_size=1)
# From a picture and a mask to a guidance and a latent.
CANVASES = {
    "restore": lambda host, image, mask: host.guide(image, mask=mask),
    "edit": lambda host, image, mask: host.edit(image, "rose", mask=mask),
}
EXACT = CANVASES | {"hold": lambda host, image, mask: (host.hold(image, mask=mask), host.guide(image, mask=mask)[1])}
ALL = EXACT | {
    "hold": lambda host, image, mask: (host.hold(image, mask=mask), START),
    "upscale": lambda host, image, mask: host.guide(image, mask=mask, scale=2),
    "subject": lambda host, image, mask: (
        host.soft("AnchoredIDGuidance", "dino", reference=image, mask=mask, reference_mask=mask),
        START,
    ),
    "style": lambda host, image, mask: (host.soft("StyleGuidance", "dino", reference=image, mask=mask), START),
    "class": lambda host, image, mask: (
        host.soft("ClassifierGuidance", "classifier", class_name="sky", direction="away", mask=mask),
        START,
    ),
    "layout": lambda host, image, mask: (
        host.soft("SegmentationGuidance", "segmenter", classes="sky", mask=mask),
        START,
    ),
}


def crop(demo, height=48, width=48):
    return demo.image()[:, 40 : 40 + height, 40 : 40 + width]


def tiled(demo, height, width):
    return demo.image().repeat(1, 13, 13, 1)[:, :height, :width]


@pytest.mark.parametrize("family", [None, "FLUX.2"], ids=["8x", "16x"])
@pytest.mark.parametrize(
    ("kind", "height", "width"),
    [("restore", 777, 1001), *((kind, *size) for kind in CANVASES for size in [(99, 125), (500, 17)])],
)
def test_odd_sizes_come_back_whole_and_in_place(host, demo, family, kind, height, width):
    host, image, mask = host.family(family) if family else host, tiled(demo, height, width), hole(height, width)
    result = host.run(*CANVASES[kind](host, image, mask), 1)
    assert result.shape == image.shape and torch.equal(result[mask == 0], image[mask == 0])


@pytest.mark.parametrize(("height", "width", "scale"), [(17, 70, 3), (1, 1, 2), (5, 3, 16)])
def test_an_upscale_has_the_exact_size_and_place(host, demo, height, width, scale):
    image = crop(demo, height, width)
    result = host.restore(image, scale=scale, noise=0.0)
    assert result.shape == (1, scale * height, scale * width, 3) and psnr(shrunk(result, scale), image) > 35


@pytest.fixture(scope="module")
def files(host, demo):
    """One grey picture, saved in five ways, as LoadImage gives each."""
    plain, folder = Image.fromarray((255 * crop(demo)[0, ..., 1]).byte().numpy()), host.server.base / "input"
    turned = Image.Exif()
    turned[0x0112] = 6
    plain.convert("RGB").save(folder / "plain.png")
    plain.save(folder / "grey.png")
    plain.convert("RGBA").save(folder / "alpha.png")
    plain.convert("CMYK").save(folder / "cmyk.tiff")
    plain.convert("RGB").rotate(90).save(folder / "turned.png", exif=turned)
    Image.fromarray(np.asarray(plain, np.int32) * 255).save(folder / "deep.tiff")
    Image.fromarray(np.asarray(plain, np.uint16) * 257).save(folder / "deep.png")
    names = ["plain.png", "grey.png", "alpha.png", "cmyk.tiff", "turned.png", "deep.png", "deep.tiff"]
    *loaded, png, tiff = (N.LoadImage(image=name) for name in names)
    # Each host reads only one of the two deep formats rightly.
    return [*loaded, max(png, tiff, key=lambda each: psnr(host.fetch(image=each), host.fetch(image=loaded[0])))]


@pytest.mark.parametrize("kind", [kind for kind in ALL if kind not in ("class", "layout")])
def test_every_kind_of_file_gives_the_plain_pictures_result(host, files, kind):
    expected, *others = (host.run(*ALL[kind](host, file, hole(48, 48)), 2) for file in files)
    for file, result in zip(files[1:], others, strict=True):  # the same, unless the host's own loader rounds
        assert psnr(result, expected) >= min(100, psnr(host.fetch(image=file), host.fetch(image=files[0])) - 3)


@pytest.mark.parametrize("kind", ALL)
def test_alpha_half_precision_and_a_flat_mask_change_nothing(host, demo, kind):
    image, mask = crop(demo).half().float(), hole(48, 48)
    expected = host.run(*ALL[kind](host, image, mask), 2)
    assert torch.equal(
        host.run(*ALL[kind](host, torch.cat([image, mask[..., None]], -1).half(), mask[0].half()), 2), expected
    )
    doubled = mask.repeat_interleave(2, 1).repeat_interleave(2, 2)
    assert psnr(host.run(*ALL[kind](host, image, doubled), 2), expected) > 24


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("shape", [(64, 64), (1, 64, 64)])
def test_an_empty_mask_is_no_mask(host, demo, kind, shape):
    def run(mask):
        return host.run(*ALL[kind](host, crop(demo), mask), 2)

    if kind in ("restore", "layout"):
        with pytest.raises(RuntimeError, match=r"There is no.*(Paint a mask|The mask is empty)"):
            run(torch.zeros(shape))
    else:
        assert torch.equal(run(torch.zeros(shape)), run(None))


@pytest.mark.parametrize("kind", ["restore", "hold"])
def test_a_full_mask_is_plain_generation(host, demo, kind):
    guidance, latent = ALL[kind](host, crop(demo), torch.ones(1, 48, 48))
    assert torch.equal(host.run(guidance, latent), host.decode(host.ksampler(None, latent)))


@pytest.mark.parametrize("kind", CANVASES)
def test_a_feathered_mask_blends_gradually(host, demo, kind):
    image, mask = crop(demo), torch.linspace(-0.5, 1.5, 48).clamp(0, 1).expand(1, 48, 48)
    change = (host.run(*CANVASES[kind](host, image, mask)) - image).abs().mean((0, 1, 3)).view(4, 12).mean(1)
    assert change[0] == 0 and (change.diff() > 0).all()


def test_a_thin_scratch_is_repaired(host, demo):
    image, mask = crop(demo), torch.zeros(1, 48, 48)
    mask[:, :, 21:23] = 1
    result = host.restore(image.masked_fill(mask[..., None] > 0, 1), mask=mask)
    assert psnr(result[:, :, 21:23], image[:, :, 21:23]) > 24


def test_what_is_under_the_mask_plays_no_part(host, demo):
    image, mask = crop(demo), hole(48, 48)
    black, white, noise = (
        host.restore(torch.where(mask[..., None] > 0, paint, image), mask=mask)
        for paint in (0, 1, torch.rand_like(image))
    )
    assert torch.equal(black, white) and torch.equal(black, noise) and psnr(black, image) > 22


@pytest.mark.parametrize("kind", EXACT)
def test_fine_text_outside_the_mask_is_bit_identical(host, demo, kind):
    image, mask = crop(demo).clone(), hole(48, 48)
    image[:, 2:12] = torch.randint(2, (1, 10, 48, 1))
    assert torch.equal(host.run(*EXACT[kind](host, image, mask))[mask == 0], image[mask == 0])


@pytest.mark.parametrize("denoise", [0.7, 0.9, 1])
@pytest.mark.parametrize("slope", [0, 0.2])
def test_no_step_at_the_rim_on_a_smooth_wall(host, denoise, slope):
    wall, mask = 0.5 + torch.linspace(-slope, slope, 64).view(1, 1, 64, 1).expand(1, 64, 64, 3), hole(64, 64)
    result = host.restore(wall, steps=8, subject="", denoise=denoise, mask=mask)
    assert result.diff(dim=1).abs()[mask.diff(dim=1) != 0].mean() < 0.01


def test_outpainting_through_the_hosts_pad_node(host, demo):
    padded = N.ImagePadForOutpaint(image=demo.image()[:, :, :88], left=0, top=0, right=40, bottom=0, feathering=8)
    image, result = host.fetch(image=padded), host.restore(padded, steps=8, mask=padded[1])
    assert torch.equal(result[:, :, :80], image[:, :, :80])
    assert torch.equal(result, host.restore(demo.image(), steps=8, mask=padded[1]))  # the grey padding plays no part
    assert result.diff(dim=2)[:, :, 87].abs().mean() < 0.3 * image.diff(dim=2)[:, :, 87].abs().mean()


def batch(demo, pictures, masks):
    image = torch.cat([crop(demo, 32, 32).roll(5 * place, 1) for place in range(pictures)])
    return image, torch.cat([hole(32, 32).roll(5 * place, 2) for place in range(masks)])


@pytest.mark.parametrize("kind", EXACT)
@pytest.mark.parametrize(("pictures", "masks", "latents"), [(1, 4, 4), (4, 1, 4), (1, 1, 4), (4, 4, 1)])
def test_a_batch_of_one_is_broadcast(host, demo, kind, pictures, masks, latents):
    image, mask = batch(demo, pictures, masks)
    result = host.run(EXACT[kind](host, image, mask)[0], {"samples": torch.zeros(latents, 16, 4, 4)}, 2)
    known = (mask == 0)[..., None].expand(4, -1, -1, 3)
    assert torch.equal(result[known], image.expand(4, -1, -1, -1)[known])


@pytest.mark.parametrize("kind", ALL)
def test_batches_that_do_not_fit_are_named_with_both_counts(host, demo, kind):
    guidance, _ = ALL[kind](host, *batch(demo, 3, 2))
    with pytest.raises(RuntimeError, match=r"has 3, .* has 2"):
        host.run(guidance, {"samples": torch.zeros(3, 16, 4, 4)})


@pytest.mark.parametrize("family", [None, "Qwen-Image", "Wan 2.1"])
@pytest.mark.parametrize("kind", [*CANVASES, "upscale"])
def test_an_item_does_not_depend_on_its_neighbours(host, demo, family, kind):
    host, (image, mask) = host.family(family) if family else host, batch(demo, 3, 3)
    first, second = (host.run(*ALL[kind](host, image[each], mask[each]), 2) for each in ([0, 1], [0, 2]))
    assert len(first) == 2 and not torch.equal(first[1], second[1])
    torch.testing.assert_close(first[0], second[0], atol=1e-4, rtol=0)


def test_fixed_frames_are_kept_and_continued(host, demo):
    wan, clip = host.family("Wan 2.1"), torch.cat([demo.image()[:, 40:56, at : at + 16] for at in range(33)])
    lead_in = (torch.arange(33) >= 17).float()[:, None, None].expand(-1, 16, 16)
    result = wan.restore(clip, 2, mask=lead_in, video=True)
    assert torch.equal(result[:17], clip[:17]) and torch.equal(result, wan.restore(clip[:17], 2, add_frames=16))
    kept = hole(16, 16)[0] == 0
    assert torch.equal(wan.restore(clip, 2, mask=hole(16, 16), video=True)[:, kept], clip[:, kept])


@pytest.mark.parametrize(("family", "side", "steps"), [(None, 128, 30), (None, 512, 4), ("Radiance", 1536, 4)])
def test_the_defaults_act_at_any_size_and_number_of_steps(host, demo, family, side, steps):
    host, image = host.family(family) if family else host, tiled(demo, side, side)
    mask = torch.nn.functional.pad(hole(64, 64), (0, side - 64) * 2)
    result = host.decode(host.sample(*host.guide(image, mask=mask, focus="whole"), steps))
    assert psnr(result[mask == 0], image[mask == 0]) > 24


@pytest.mark.parametrize("kind", ALL)
def test_nan_in_an_input_is_named(host, demo, kind):
    with pytest.raises(RuntimeError, match="mask holds NaN"):
        host.run(*ALL[kind](host, crop(demo), hole(48, 48) * torch.nan))
    if kind not in ("class", "layout"):
        with pytest.raises(RuntimeError, match=r"(image|reference) holds NaN"):
            host.run(*ALL[kind](host, crop(demo) * torch.nan, hole(48, 48)))
