"""sparkrun's and eugr's YAML recipes, versions 1 and 2."""

from preheat.spec.importers.sparkrun.recipe import convert

__all__ = ["convert"]
