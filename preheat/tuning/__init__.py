"""What `preheat tune` tries next, which trial wins, and how that is reported. Nothing here reaches a node."""
