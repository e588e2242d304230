"""One URL for every model: the proxy, its container, and the client that steers it."""
