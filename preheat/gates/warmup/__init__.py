"""The warmup gate: real requests, with their answers checked."""
