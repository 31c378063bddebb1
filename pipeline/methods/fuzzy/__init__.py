"""Fuzzy c-means and c-medoids."""
