"""The JSON Schema that lets an editor complete and check a spec."""

from typing import Any

from sweep.spec.model import Spec


def json_schema() -> dict[str, Any]:
    """The schema of a spec as it is written. It knows the structure, and not any method's parameters."""
    schema = Spec.model_json_schema()
    schema["required"].remove("name")
    schema["properties"]["origin"] = {
        "description": "Where an exported spec came from. It is ignored.",
        "type": "object",
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
