"""What the pack uses of the host, and the layers that keep that small."""

import ast
import asyncio
import re

import comfy.patcher_extension
import nodes
import pytest

from flowchef.host.contract import NEEDED, OPTIONAL
from helpers import ROOT

HOST = re.compile(r"(comfy|comfy_api|folder_paths|nodes)\b")


def uses(folder):
    """Each dotted name that a folder imports from another, or takes from the host's modules."""
    for path in (ROOT / folder).rglob("*.py"):
        package = path.relative_to(ROOT).parts[:-1]
        tree = ast.parse(path.read_text("utf-8"))
        inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                base = ["flowchef", *package[: len(package) + 1 - node.level]] if node.level else []
                yield from (".".join([*base, *filter(None, [node.module]), each.name]) for each in node.names)
            elif isinstance(node, ast.Attribute) and id(node) not in inner and HOST.match(ast.unparse(node)):
                yield ast.unparse(node).partition("(")[0]


def test_the_list_has_every_name_that_is_taken_from_the_host():
    listed = {
        f"{module}.{name.partition('.')[0]}"
        for module, names in [*NEEDED.items(), *OPTIONAL.items()]
        for name in names.split()
    }
    used = {name for folder in ("host", "nodes") for name in uses(folder) if HOST.match(name)}
    assert len(used) > 20 and used - listed - NEEDED.keys() - OPTIONAL.keys() == set()


@pytest.mark.parametrize(
    ("folder", "allowed"), [("steering", []), ("networks", []), ("cost_functions", ["steering", "networks"])]
)
def test_the_lower_layers_know_nothing_of_the_host(folder, allowed):
    for name in uses(folder):
        assert not HOST.match(name) and (
            not name.startswith("flowchef.") or name.split(".")[1] in [folder, *allowed]
        ), name


def test_only_the_paper_settings_node_leads_to_the_published_algorithms():
    sources = (
        path for folder in ("steering", "cost_functions", "host", "nodes") for path in (ROOT / folder).rglob("*.py")
    )
    importers = {path.stem for path in sources if re.search(r"(?m)^from [\w.]*published", path.read_text("utf-8"))}
    assert importers == {"published", "paper_settings"}


def test_a_host_that_lacks_something_logs_one_line_and_goes_on(monkeypatch, caplog):
    monkeypatch.delattr(comfy.patcher_extension.WrappersMP, "PREDICT_NOISE")
    assert asyncio.run(nodes.load_custom_node(str(ROOT))) is False
    (message,) = caplog.messages
    assert "FlowChef is not loaded" in message and "WrappersMP.PREDICT_NOISE" in message
