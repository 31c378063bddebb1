"""Parquet, CSV and .npy files as rows."""
