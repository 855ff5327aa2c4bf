"""How to reach a goal. Only torch is needed here.

Notation: x = (1-s) x0 + s n at the noise level s (`sigma`), D (`denoised`) is the model's estimate of x0, and a step
goes from s down to s'. Latents are in the model's own scale, shaped (batch, channels, height, width). The frames of a
video take the place of the batch.
"""
