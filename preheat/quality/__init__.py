"""What a model is asked, and how its answers are judged against those of a reference."""
