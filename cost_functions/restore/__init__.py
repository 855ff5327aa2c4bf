"""Undoing what happened to a picture: a hole, blur, noise, a small size or the loss of colour."""
