"""Find the clusters in a table or a set of embeddings of any size."""
