"""Pinning an image, and bringing it to each node's Docker."""
