"""The recipes that come with preheat."""

from pathlib import Path

RECIPE_FILE = "recipe.toml"


def catalogue() -> dict[str, Path]:
    """Each recipe's file, by name."""
    folder = (Path(__file__).parent.parent / "recipes").resolve()
    return {path.parent.name: path for path in sorted(folder.glob(f"*/{RECIPE_FILE}"))}
