"""The checks, one subject a file. Each yields the problems that it finds."""
