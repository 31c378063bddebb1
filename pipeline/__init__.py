"""Moves arrays between files, workers and kernels."""
