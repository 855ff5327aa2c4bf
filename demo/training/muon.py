"""The training loop of both demo networks: Muon for matrices, Adam for the rest, and a linear cool-down."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor, nn


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration in fp32. torch.optim.Muon uses bf16, which most CPUs emulate slowly."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def train(
    network: nn.Module,
    matrices: Iterable[nn.Parameter],
    loss: Callable[[], Tensor],
    steps: int,
    rate: float,
    checkpoint: Path,
) -> None:
    """Lowers `loss`, resuming from `checkpoint` if it exists. `matrices` are the parameters that Muon takes."""
    torch.set_flush_denormal(True)  # fading momenta otherwise slow a CPU fourfold
    momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
    adam = torch.optim.Adam([p for p in network.parameters() if p not in momenta], betas=(0.9, 0.99), fused=True)
    first, total = 0, 0.0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(saved["weights"])
        first = saved["step"]
    for step in range(first + 1, steps + 1):
        lr = adam.param_groups[0]["lr"] = rate * min(1, (step - first) / 50, 2 * (1 - step / steps) + 0.01)
        network.zero_grad()
        value = loss()
        value.backward()
        adam.step()
        with torch.no_grad():
            for matrix, momentum in momenta.items():
                assert matrix.grad is not None
                update = orthogonalise(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95).flatten(1))
                matrix.mul_(1 - 0.02 * lr).sub_(update.reshape(matrix.shape), alpha=0.2 * lr * max(update.shape) ** 0.5)
        total += value.item()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {total / 200:.4f}", flush=True)
            torch.save({"weights": network.state_dict(), "step": step}, checkpoint)
            total = 0.0
