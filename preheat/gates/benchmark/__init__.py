"""The benchmark gate, and measurements on request."""
