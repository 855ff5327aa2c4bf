"""Makes a batch of views show one object."""
