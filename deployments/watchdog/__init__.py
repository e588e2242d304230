"""How `preheat serve` watches its services, and starts a run only when there is something to do."""
