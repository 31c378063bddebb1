"""The arithmetic of the default method."""
