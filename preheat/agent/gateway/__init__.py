"""The gateway's folder on a node, and the proxies that read it."""
