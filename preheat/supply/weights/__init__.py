"""Pinning a model, and bringing its files to each node's cache."""
