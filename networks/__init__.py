"""Pretrained networks as differentiable functions of RGB pictures in [0, 1]. No host is needed here."""
