"""One progress bar over a sampler's steps and the iterations inside them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass
class Progress:
    callback: Callable[..., None] | None
    packed: Callable[[Tensor], Tensor]
    """Gives an estimate the shape of the sampler's own."""
    steps: int
    iterations: int = 0
    steps_done: int = 0
    iterations_done: int = 0

    def step(self, index: int, denoised: Tensor, x: Tensor, total: int) -> None:
        self.steps_done, self.steps = index + 1, total
        self._show(denoised, x)

    def iteration(self, denoised: Tensor) -> None:
        self.iterations_done += 1
        self._show(*[self.packed(denoised)] * 2)

    def end(self, result: Tensor) -> None:
        """Nodes keep the last preview as an output."""
        self.steps_done, self.iterations_done = self.steps, self.iterations
        self._show(result, result)

    def _show(self, denoised: Tensor, x: Tensor) -> None:
        if self.callback:
            self.callback(self.steps_done + self.iterations_done - 1, denoised, x, self.steps + self.iterations)
