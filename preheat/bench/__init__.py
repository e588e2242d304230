"""Benchmark workloads, statistics and reports."""
