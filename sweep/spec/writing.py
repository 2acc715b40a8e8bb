"""A spec as YAML that reads back exactly, also in a reader of YAML 1.1."""

import sys
from copy import deepcopy
from typing import Any

import yaml
from ruamel.yaml import ScalarNode
from ruamel.yaml.resolver import VersionedResolver

from sweep.spec.model import RunSpec, Spec

_TEXT = "tag:yaml.org,2002:str"
_YAML_1_2 = VersionedResolver(version=(1, 2))


def dump_spec(spec: Spec | RunSpec | dict[str, Any]) -> str:
    document = deepcopy(spec) if isinstance(spec, dict) else spec.model_dump(mode="json")
    for name, entry in document.get("space", {}).items():
        if isinstance(entry, dict):
            document["space"][name] = _OneLine(entry)
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def as_written(spec: Spec) -> dict[str, Any]:
    """A dump without the defaults that the data, or a sweep that is resumed, may yet decide otherwise."""
    written = spec.model_dump(mode="json", include={"data", "protocol", "search"}, exclude_unset=True)
    if not (spec.protocol.task_known or "setting" in written.get("protocol", {})):
        written["protocol"] = written.get("protocol", {}) | {"task_known": False}
    return spec.model_dump(mode="json") | written


class _OneLine(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.Node:
        # PyYAML quotes only what YAML 1.1 would take for another type, and 1e3 is text there.
        is_plain = text.isprintable() and _YAML_1_2.resolve(ScalarNode, text, (True, False)) == _TEXT
        is_plain &= text != "None"  # which we would read as null
        return self.represent_scalar(_TEXT, text, style=None if is_plain else '"')

    def one_line_list(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)

    def one_line_mapping(self, mapping: _OneLine) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=True)


_Dumper.add_multi_representer(str, _Dumper.text)
_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.one_line_list)
_Dumper.add_representer(_OneLine, _Dumper.one_line_mapping)
