"""The JSON Schema of scenario files, for validation and completion in editors."""

import json
from typing import Any

from pydantic import TypeAdapter

from crnsim.scenario.introspection import get_field_descriptions, list_schema_classes

_SHORT_FORMS: dict[str, list[Any]] = {
    "Bands": [
        {"type": "integer", "minimum": 1},
        {"type": "array", "items": {"$ref": "#/$defs/Band"}},
        {"type": "string"},
    ],
    "BandChoice": [{"type": "integer"}, {"type": "array", "items": {"type": "integer"}}, {"type": "string"}],
    "SpeedRange": [{"type": "number"}],
}


def build_json_schema() -> str:
    """Return the JSON Schema of scenario files as text. It validates built-in types, and accepts any other type."""
    blocks, plugins = list_schema_classes()
    classes: list[Any] = [*blocks, *(cls for members in plugins.values() for cls in members)]
    references, schema = TypeAdapter.json_schemas([(cls, "validation", TypeAdapter(cls)) for cls in classes])
    definitions = schema["$defs"]
    for cls in classes:
        for name, text in get_field_descriptions(cls).items():
            definitions[cls.__name__]["properties"][name]["description"] = text
    for name, short_forms in _SHORT_FORMS.items():
        definitions[name] = {"anyOf": [definitions[name], *short_forms]}
    for family, members in plugins.items():
        cases = []
        for cls in members:
            reference = references[cls, "validation"]
            definitions[cls.__name__].setdefault("properties", {})["type"] = {"const": cls.type_name}
            cases.append(
                {
                    "if": {"type": "object", "required": ["type"], "properties": {"type": {"const": cls.type_name}}},
                    "then": reference,
                }
            )
        names: dict[str, Any] = {"type": "string"}
        if members:
            names = {"anyOf": [{"enum": [cls.type_name for cls in members]}, names]}
        definitions[family.__name__] = {
            "anyOf": [names, {"type": "object", "properties": {"type": names}}],
            "allOf": cases or [{}],
        }
    root = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("ScenarioConfig"),
        "title": "crnsim scenario",
    }
    return json.dumps(root | {"$defs": definitions}, indent=1) + "\n"
