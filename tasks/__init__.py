"""Prefect tasks: each owns one stage's retries, progress and artifacts."""
