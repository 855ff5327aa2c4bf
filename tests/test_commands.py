"""What dev.py runs."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from flowchef import demo
from flowchef.benchmarks import __main__ as bench
from flowchef.benchmarks import rig
from flowchef.demo import VAE
from flowchef.demo.stand_in import narrowed
from flowchef.scripts import environment
from flowchef.scripts.bootstrap import ROOT
from helpers import Studio


def run(*arguments):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts" / "bootstrap.py", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_host_is_the_named_one_then_the_enclosing_one_then_the_pinned_one(tmp_path, monkeypatch):
    for host in ("named", "enclosing", "ComfyUI-0.3.75"):
        (tmp_path / host / "comfy").mkdir(parents=True)
        (tmp_path / host / "comfy" / "samplers.py").touch()
    monkeypatch.setattr(environment, "CACHE", tmp_path)
    monkeypatch.setattr(environment, "ROOT", tmp_path / "enclosing" / "custom_nodes" / "ComfyUI-FlowChef")
    monkeypatch.setenv("COMFYUI_PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="not a ComfyUI folder"):
        environment.find_host()
    monkeypatch.setenv("COMFYUI_PATH", str(tmp_path / "named"))
    assert environment.find_host().name == "named"
    monkeypatch.delenv("COMFYUI_PATH")
    assert environment.find_host().name == "enclosing"
    monkeypatch.setattr(environment, "ROOT", tmp_path / "clone")
    assert environment.find_host().name == "ComfyUI-0.3.75"


def test_the_demo_writes_its_sheet_and_nothing_into_the_host():
    def files():
        found = (path for path in Path(os.environ["COMFYUI_PATH"]).rglob("*") if ROOT not in (path, *path.parents))
        return {path: path.stat().st_mtime for path in found if path.is_file() and "__pycache__" not in path.parts}

    before = files()
    sheet = run("demo").rpartition(": ")[2].strip()
    assert Image.open(sheet).height > 3 * demo.SIZE
    assert files() == before


@torch.inference_mode()
def test_the_demo_vae_is_the_same_without_its_padding(demo):
    whole = Studio.load("--vae", VAE)
    latent = whole.encode(demo.image())
    torch.testing.assert_close(demo.encode(demo.image())["samples"], latent["samples"], atol=1e-4, rtol=0)
    torch.testing.assert_close(demo.decode(latent), whole.decode(latent), atol=1e-4, rtol=0)


def test_the_demo_is_at_most_20_megabytes():
    assert sum(path.stat().st_size for path in demo.HERE.rglob("*")) <= 20e6


def test_the_benchmark_tunes_runs_and_reports_every_method(tmp_path, monkeypatch):
    small = ["--size", "32", "--count", "1", "--seeds", "1", "--tuning-count", "1", "--steps", "4"]
    monkeypatch.setattr(sys, "argv", ["bench", *small, "--tasks", "box-hard", "--tune", "--out", str(tmp_path)])
    load = rig.load
    monkeypatch.setattr(rig, "load", lambda args: replace(loaded := load(args), vae=narrowed(loaded.vae)))
    bench.main()
    rows = {row["method"]: row for row in json.loads((tmp_path / "restore.json").read_text())}
    calls = {
        "FlowChef, 4 steps": 4,
        "stock mask, 4 steps, smooth hole": 4,
        "DING, 25 steps": 49,
        "FlowDPS, 28 steps": 28,
    }
    calls |= {"Algorithm 1, 100 steps": 100, "Algorithm 2, 15 steps": 30}
    calls |= {"DifferentialDiffusion, 4 steps": 4}
    assert {method: rows[method]["calls"] for method in calls} == calls
    assert all(row["psnr"][0] > 10 and row["peak MB"] > 0 for row in rows.values())
    assert rows["FlowDPS, 28 steps"]["vae"] == 3 * 28 + 2
    assert all((tmp_path / name).stat().st_size for name in ("restore.md", "box-hard.png", "quality_against_cost.png"))
