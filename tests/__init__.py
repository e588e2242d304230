"""preheat's tests."""
