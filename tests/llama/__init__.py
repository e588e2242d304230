"""Real models for the real llama.cpp."""
