"""Bringing what a release needs to its nodes: pins, weights, images, mounts and compile caches."""
