"""What it takes to make clusters match a serve file."""
