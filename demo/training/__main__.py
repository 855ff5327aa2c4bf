"""Trains the demo VAE and the demo model, and overwrites demo/models. It resumes from its checkpoints."""

import argparse
from pathlib import Path

from . import flow, pictures, vae

parser = argparse.ArgumentParser("dev.py train", description=__doc__)
parser.add_argument("flowers", type=Path, help="a zip with one folder of JPEGs per class")
parser.add_argument("portraits", type=Path, help="a zip of square JPEGs")
parser.add_argument("detector", type=Path, help="kornia's yunet_final.pth")
parser.add_argument("teacher", type=Path, help="TAESD3, in the one-file form that VAELoader reads")
parser.add_argument("work", type=Path, help="a folder for prepared data and checkpoints")
args = parser.parse_args()
args.work.mkdir(parents=True, exist_ok=True)
pictures.main(args.flowers, args.portraits, args.detector, args.work)
vae.main(args.teacher, args.work)
flow.main(args.work)
