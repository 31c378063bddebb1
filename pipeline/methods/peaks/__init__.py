"""The density-peak papers."""
