"""What to search: the space language, its Optuna form, and the presets."""

from search_spaces.catalog import default_space, preset_description, preset_names, preset_text
from search_spaces.entries import Choice, Entry, Range, Value, parse_entry
from search_spaces.errors import SpaceError, show
from search_spaces.space import MAX_GRID_POINTS, Space

__all__ = [
    "MAX_GRID_POINTS",
    "Choice",
    "Entry",
    "Range",
    "Space",
    "SpaceError",
    "Value",
    "default_space",
    "parse_entry",
    "preset_description",
    "preset_names",
    "preset_text",
    "show",
]
