"""Differentiable scores of a picture, for soft goals."""
