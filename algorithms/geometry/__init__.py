"""Scaling, folding, partitions and sampling: where the points lie."""
