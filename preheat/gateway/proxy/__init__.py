"""The proxy. It runs alone in its container, so it imports nothing else of preheat."""
