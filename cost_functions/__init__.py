"""What is wanted of a picture. Pictures are RGB in [0, 1], shaped (batch, 3, height, width)."""
