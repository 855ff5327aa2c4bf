"""The manual's examples run, its links lead somewhere, and every node has help."""

import json
import re
import subprocess
import sys

import pytest
from PIL import Image

from flowchef.demo.workflow import node, restoration, save_input
from flowchef.nodes import NODES
from helpers import ROOT, example, hole
from remote import N


def test_the_example_goal_steers_from_a_second_pack(host, demo):
    def lopsidedness(guidance):
        image = host.run(guidance, N.EmptySD3LatentImage(width=64, height=64, batch_size=1), 8, subject="rose")
        return (image - image.flip(2)).abs().mean()

    plain, steered = (N.SymmetryGuidance(vae=host.vae, strength=strength) for strength in (0, 1))
    assert lopsidedness(steered) < 0.5 * lopsidedness(plain)
    inpaint, latent = host.guide(demo.image(), mask=hole(), guidance=steered)
    text = host.fetch(text=N.FlowChefReport(samples=host.sample(inpaint, latent), vae=host.vae, guidance=inpaint)[1])
    assert [line.partition(":")[0] for line in text.splitlines()] == ["Inpaint", "Symmetry"]


def test_the_batch_script_writes_each_result_and_reports_each_failure(host, demo, tmp_path):
    workflow = restoration("any.png", "face", steps=2)
    workflow["result"] = node("SaveImage", images=["decode", 0], filename_prefix="batch")
    (tmp_path / "workflow.json").write_text(json.dumps(workflow))
    masks = {"one.png": hole()[0], "bare.png": None, "twö 2.png": hole()[0].roll(9, 1)}
    names = [save_input(tmp_path / name, demo.image().movedim(-1, 1), mask) for name, mask in masks.items()]
    command = [sys.executable, "-c", example("api.md"), "workflow.json", f"{host.server.url},{host.server.url}", *names]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert printed.startswith("bare.png There is nothing to restore")
    assert [Image.open(path).size for path in (tmp_path / "results").iterdir()] == [(128, 128)] * 2


@pytest.mark.parametrize("kind", NODES)
def test_every_node_has_a_description_tooltips_and_a_page(kind):
    schema = kind.define_schema()
    page = (ROOT / "web" / "docs" / f"{schema.node_id}.md").read_text("utf-8")
    assert schema.description and all(each.tooltip for each in [*schema.inputs, *schema.outputs])
    assert page.startswith(f"# {schema.display_name.replace(' (FlowChef)', '')}\n")
    assert [each.id for each in schema.inputs if f"`{each.id}`" not in page] == []


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            assert not heading or f"# {heading.replace('-', ' ')}\n" in target.read_text("utf-8").lower(), (
                page,
                heading,
            )
