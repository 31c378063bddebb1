"""The arithmetic of the density-peak papers."""
