"""Nearest-neighbour search within one shard."""
