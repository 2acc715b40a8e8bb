"""Prepares our docstrings for the manual's Python reference. mkdocs.yml loads it."""

import re

import griffe


class AsMarkdown(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            # Griffe shows `>>>` lines as code only under the plural, and Markdown takes `<name>` for a tag.
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            obj.docstring.value = re.sub(r"(?<= )[\w/]*<\w+>", r"`\g<0>`", text)
