"""Running a search: its trials, their order, and what it leaves for the operator."""
