"""The nine kinds of edit in the paper's Table 8, as the default method takes them."""

from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    detail: float
    """The share of the source's own detail that is kept."""
    is_local: bool = True


_DETAILS = {"change object": 0.75, "add object": 0.55, "remove object": 0.2, "change attribute": 0.85}
_DETAILS |= {"change pose": 0.55, "change colour": 0.95, "change material": 0.85, "change background": 0.3}
KINDS = {name: Kind(name, detail) for name, detail in _DETAILS.items()}
KINDS["change style"] = Kind("change style", 0.8, is_local=False)
