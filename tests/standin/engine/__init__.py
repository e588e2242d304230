"""The stand-in engine. It is copied into images, so it uses the standard library only."""
