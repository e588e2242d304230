"""Running the flows from Prefect: the server, schedules, triggers and the webhook."""
