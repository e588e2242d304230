"""The engines: which there are, which are up, and which gets a request."""
