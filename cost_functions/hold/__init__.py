"""Keeping a result where its source is, and in its colours: a constraint on the last step."""
