"""Pretrained networks as differentiable functions of RGB pictures in [0, 1]. No host is needed here.

They take and give tensors on the CPU, wherever their weights are.
"""
