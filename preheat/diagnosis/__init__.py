"""From the ranks' logs to the cause of a failure."""
