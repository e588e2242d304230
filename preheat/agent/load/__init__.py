"""Requests to an engine from its own node: one at a time, or a benchmark's load."""
