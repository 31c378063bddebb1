"""The clustering methods, each composed of the shared stages."""
