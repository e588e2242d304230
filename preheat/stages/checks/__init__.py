"""The checks of preflight, one subject a file. Each yields every problem that it finds."""
