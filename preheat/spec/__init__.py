"""What users write: recipes, clusters, and the readers of both."""
