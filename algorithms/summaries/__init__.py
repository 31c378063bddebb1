"""What is said of a finished clustering: counts, scores and plot data."""
