"""Prefect blocks for clusters and credentials."""
