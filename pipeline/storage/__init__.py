"""File systems, the store and locks. It knows nothing of steps."""
