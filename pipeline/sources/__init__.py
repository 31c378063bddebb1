"""Readers that turn what users have into rows of numbers."""
