"""What `serve` gives Prometheus, with a Grafana dashboard and alert rules for it."""
