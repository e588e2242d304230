"""Ranks on nodes: launching, watching, draining and removing them, and their saved logs."""
