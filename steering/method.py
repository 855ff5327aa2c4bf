"""Which method a run takes."""

from collections.abc import Sequence

from .anchored import Anchored
from .direct import Direct
from .goal import Cost
from .paper import Paper, PaperSettings
from .protocols import Method, Run
from .wish import WishCost


def choose_method(costs: Sequence[tuple[Cost, float]], run: Run, paper: PaperSettings | None) -> Method:
    if paper is None:
        return Direct(costs, run)
    wishes = [cost.wish for cost, _ in costs if isinstance(cost, WishCost)]
    rates = [wish.objective.anchored_rate for wish in wishes if wish.objective.anchored_rate]
    if not rates:
        return Paper(costs, run, paper)
    rate = paper.recipe.learning_rate if paper.recipe.tuned_for is None else min(rates)
    return Anchored(costs, run, max(1, *(wish.iterations for wish in wishes)), rate)
