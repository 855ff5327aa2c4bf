"""Changing what part of a picture shows: a denoiser wrapper, and a constraint on the rest."""
