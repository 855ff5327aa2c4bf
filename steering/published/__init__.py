"""The papers' own algorithms, for study. The default method imports nothing from here."""
