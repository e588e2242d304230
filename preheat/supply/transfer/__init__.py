"""Passing blobs from node to node."""
