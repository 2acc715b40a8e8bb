"""Keeps a release's examples for test_examples.py: python -m tests.releases.take_examples CHECKOUT OUT

Of most pages only the code blocks are kept. A page that lists the JSON keys is kept whole.
"""

import shutil
import sys
from pathlib import Path

from tests.manual.examples import blocks_of


def take_examples(checkout, out):
    out.mkdir(parents=True)
    for notebook in checkout.glob("examples/*.ipynb"):
        shutil.copy(notebook, out)
    for page in [checkout / "README.md", *(checkout / "docs").rglob("*.md")]:
        if "\n## JSON\n" in page.read_text(encoding="utf-8"):
            shutil.copy(page, out)
        elif page.name != "contributing.md" and (blocks := blocks_of(page)):
            fenced = [f"```{block.language or 'text'}\n{block.text}```\n" for block in blocks]
            (out / page.name).write_text("\n".join(fenced), encoding="utf-8")


if __name__ == "__main__":
    take_examples(*map(Path, sys.argv[1:]))
