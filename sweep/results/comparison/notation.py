"""Estimates as text, in sentences and in the columns of tables."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from sweep.messages import MISSING
from sweep.results.comparison.estimates import Estimate, has_no_width
from sweep.results.quantities import Quantity

Spread = Literal["ci", "std"]
"""What follows a mean in a table: its 95% interval, or the standard deviation between seeds."""


def interval(quantity: Quantity, found: Estimate, *, sign: bool = False, unit: bool = False) -> str:
    """The mean and its interval."""
    mean, low, high = (quantity.show(end, sign=sign) for end in (found.mean, found.low, found.high))
    written = quantity.with_unit if unit else str
    if has_no_width(quantity, found):
        return f"{written(mean)} on every seed"
    return written(f"{mean} [{low}, {high}]")


def column(quantity: Quantity, estimates: Sequence[Estimate | None], spread: Spread) -> list[str]:
    """In one notation: each mean ± its spread or, if any interval was cut to what is possible, all ends."""
    is_cut = any(not math.isclose(e.high - e.mean, e.mean - e.low, abs_tol=1e-12) for e in estimates if e)

    def text(found: Estimate) -> str:
        mean, low, high = map(quantity.show, (found.mean, found.low, found.high))
        if spread == "ci" and has_no_width(quantity, found):
            return mean
        if spread == "ci" and is_cut:
            return f"{mean} [{low}, {high}]"
        width = found.std if spread == "std" else found.high - found.mean
        least = 0.0001 if quantity.is_fraction and quantity.rounded(width) else 0  # or it would read as 0
        return f"{mean} ± {quantity.show(max(width, least))}"

    return [text(found) if found else MISSING for found in estimates]


def spread_words(spread: Spread, columns: Iterable[Sequence[str]]) -> str:
    """What a caption says of columns that `column` has written."""
    texts = [text for own in columns for text in own]
    forms = ["± the standard deviation" if spread == "std" else "± half of its 95% interval"]
    if any("[" in text for text in texts):
        forms = [*forms[: any("±" in text for text in texts)], "with its 95% interval in brackets"]
    agreeing = spread == "ci" and any(re.fullmatch(r"-?[\d.,e+-]+", text) for text in texts)
    return f"the mean {', or '.join(forms)}" + " (there is none where all seeds agree)" * agreeing
