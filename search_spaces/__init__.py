"""What to search: the space language, its Optuna form, and the presets."""

from search_spaces.catalog import preset_description, preset_names, preset_text
from search_spaces.entries import (
    Choice,
    Entry,
    Range,
    SpaceError,
    Value,
    index_among,
    is_among,
    parse_entry,
    show,
)
from search_spaces.space import MAX_GRID_POINTS, Space
