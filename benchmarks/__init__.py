"""Measurements, most of which run in the lab. They are not tests, and assert nothing about time."""
