"""The arithmetic of the fuzzy methods."""
