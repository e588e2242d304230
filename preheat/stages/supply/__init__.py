"""What the pins, weights and image stages are made of."""
