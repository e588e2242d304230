"""Images: their registries, their layers, and building one."""
