"""The fixed questions. Each is known by a hash of what it asks, so a changed one is a new one."""
