"""Pure functions from a recipe and a cluster to one launch spec per rank."""
