"""The quality gate, its references, and evaluations on request."""
