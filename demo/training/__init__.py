"""How the demo model and its VAE were made."""
