"""Multiview synthesis, on solids whose every side is known."""
