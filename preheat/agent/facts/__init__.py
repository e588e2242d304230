"""What a node is made of, and what runs on it."""
