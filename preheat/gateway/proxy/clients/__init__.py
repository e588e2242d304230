"""From a client's connection to an engine's reply."""
