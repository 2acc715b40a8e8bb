"""A spec as YAML that reads back exactly."""

import sys
from copy import deepcopy
from typing import Any

import yaml

from sweep.spec.model import RunSpec, Spec
from sweep.spec.reading import needs_quotes


def dump_spec(spec: Spec | RunSpec | dict[str, Any]) -> str:
    document = deepcopy(spec) if isinstance(spec, dict) else spec.model_dump(mode="json")
    for name, entry in document.get("space", {}).items():
        if isinstance(entry, dict):
            document["space"][name] = _OneLine(entry)
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


class _OneLine(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes(text) else None)

    def one_line_list(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)

    def one_line_mapping(self, mapping: _OneLine) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=True)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.one_line_list)
_Dumper.add_representer(_OneLine, _Dumper.one_line_mapping)
