"""Quality on the test bed: a better-trained model, in a latent space that the host does not know."""

from statistics import fmean

import torch

from flowchef.benchmarks.methods import OURS, Method, ours, stock_mask
from flowchef.benchmarks.metrics import Lpips
from flowchef.benchmarks.trials import Bench
from helpers import LPIPS, psnr, shrunk

NAMES = [*(f"cat_0{i}" for i in range(4)), *(f"face_0{i}" for i in range(3)), "daisy_00", "rose_00", "sunflower_00"]


def test_4x_upscaling_at_8_steps(testbed):
    lpips, exact, stock = Lpips(LPIPS), [], []
    for name in NAMES:
        truth = testbed.image(name)
        guidance, latent = testbed.guide(shrunk(truth, 4), scale=4)
        samples = testbed.sample(guidance, latent, 8, subject=name[:-3])
        result = testbed.decode(samples, guidance)
        assert psnr(shrunk(result, 4), shrunk(truth, 4)) >= 35, name
        exact.append(lpips(result.movedim(-1, 1), truth.movedim(-1, 1)))
        stock.append(lpips(testbed.decode(samples).movedim(-1, 1), truth.movedim(-1, 1)))
    print(f"LPIPS {fmean(exact):.3f}, and {fmean(stock):.3f} with the stock decode")
    assert fmean(exact) <= 0.13 and fmean(stock) <= 0.13


@torch.inference_mode()
def test_inpainting_beats_the_stock_mask_at_equal_calls(testbed):
    bench, pictures = Bench(testbed.rig, Lpips(LPIPS)), [each for each in testbed.rig.report if each.name in NAMES]

    def energy(method, setting):
        return fmean(bench.trial("strokes", method, setting, picture, 2).figures["energy"] for picture in pictures)

    stock = min(energy(Method("stock", 8, stock_mask), {"known": share}) for share in (0.45, 0.7, 1))
    assert energy(Method(OURS, 8, ours), {}) < 0.97 * stock
