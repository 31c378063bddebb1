"""Steps, the shuffle, checkpoints and executors. It knows nothing of clustering."""
