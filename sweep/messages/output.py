"""What a method prints, in a size that does not grow with the run."""

import re

FIRST_CHARACTERS, LAST_CHARACTERS = 4_000, 12_000
_CUT = "\n[… the middle is left out …]\n"
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def extended(output: str, more: str) -> str:
    """Of a line that is redrawn, such as a progress bar, the last state stays. Colours are dropped."""
    text = (output + _CONTROL.sub("", more)).replace("\r\n", "\n")
    text = "\n".join(line[line.rfind("\r", 0, -1) + 1 :] for line in text.split("\n"))
    if len(text) <= FIRST_CHARACTERS + len(_CUT) + LAST_CHARACTERS:
        return text
    return text[:FIRST_CHARACTERS] + _CUT + text[-LAST_CHARACTERS:]
