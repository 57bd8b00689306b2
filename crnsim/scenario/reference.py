"""The scenario reference page. Run as a script, it writes the page and the JSON Schema to the directory given."""

import sys
from collections.abc import Iterator
from pathlib import Path

from crnsim.scenario.introspection import (
    describe_fields,
    get_description,
    list_schema_classes,
)
from crnsim.scenario.json_schema import build_json_schema
from crnsim.scenario.schema import ScenarioConfig


def render_reference() -> str:
    """Render the scenario reference as Markdown, with a section for each block and each built-in plug-in."""
    blocks, plugins = list_schema_classes()
    lines = [_INTRODUCTION]
    for cls in blocks:
        lines += _render_section(
            f"## {'Scenario' if cls is ScenarioConfig else cls.__name__}", get_description(cls), describe_fields(cls)
        )
    for family, classes in plugins.items():
        shared_rows = describe_fields(family)
        introduction = f"Any {family.family} is written `{{type: NAME, ...}}`."
        if shared_rows:
            introduction += " Each takes these keys."
        lines += _render_section(f"## {family.__name__}", introduction, shared_rows)
        for cls in classes:
            lines += _render_section(
                f"### {cls.type_name}",
                get_description(cls),
                [row for row in describe_fields(cls) if row not in shared_rows],
            )
    return "\n".join(lines)


_INTRODUCTION = """# Scenario reference

`make docs` generates this page and [scenario.schema.json](scenario.schema.json) from the models, and `crnsim list NAME`
shows any entry. For completion in an editor, put `# yaml-language-server: $schema=scenario.schema.json` at the top of a
scenario; `crnsim init` writes that file beside them. Paths in a scenario are relative to its file.
"""


def _render_section(heading: str, text: str, rows: list[list[str]]) -> Iterator[str]:
    yield from (heading, "", text, "")
    if rows:
        yield from ("| Key | Values | Default | Meaning |", "|---|---|---|---|")
        yield from (
            f"| `{name}` | " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |" for name, *cells in rows
        )
        yield ""


if __name__ == "__main__":
    for file, text in (("scenario.md", render_reference()), ("scenario.schema.json", build_json_schema())):
        Path(sys.argv[1], file).write_text(text, encoding="utf-8")
