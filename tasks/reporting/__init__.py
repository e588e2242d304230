"""What a run tells in the Prefect UI: its name, its final state, its summary and the overview."""
