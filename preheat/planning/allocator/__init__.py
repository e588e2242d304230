"""Choosing nodes, GPUs and ports. It is pure: `placement.place` tells it what the nodes have and hold."""
