"""What a release must pass before it is recorded."""
