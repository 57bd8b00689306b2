"""The `list` and `init` commands."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from crnsim.base.errors import InputError, suggest_choice
from crnsim.cli.options import Plugins, app, load_plugins


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A type, to show its parameters.")] = None,
    plugins: Plugins = None,
) -> None:
    """List the attacks, detectors and other models, or describe one."""
    load_plugins(plugins)
    if name is None:
        _print_catalogue()
    else:
        _print_model(name)


def _print_catalogue() -> None:
    """Print a table of the registered types of each plug-in family."""
    from crnsim.cli.display import print_table
    from crnsim.scenario.introspection import FAMILIES, get_requirements_and_source, get_summary_line

    for family in FAMILIES:
        classes = map(family.find, family.names())
        rows = [[cls.type_name, *get_requirements_and_source(cls), get_summary_line(cls)] for cls in classes]
        if not rows:
            continue
        has_requirements = any(len(row) > 2 for row in rows)
        header = ["type", "needs", "after", ""] if has_requirements else ["type", ""]
        print_table(family.family.capitalize(), header, rows, max_rows=1_000)


def _print_model(name: str) -> None:
    """Print the description and fields of the type `name`, for each family that has one."""
    from crnsim.cli.display import make_console, print_table
    from crnsim.scenario.introspection import FAMILIES, describe_fields, get_description

    families = [family for family in FAMILIES if name in family.names()]
    if not families:
        type_names = {type_name for family in FAMILIES for type_name in family.names()}
        raise InputError(f"Nothing is named '{name}'. {suggest_choice(name, type_names)}")
    for family in families:
        cls = family.find(name)
        make_console().print(f"{cls.type_name} ({family.family})\n\n{get_description(cls)}\n")
        print_table("", ["key", "values", "default", "meaning"], describe_fields(cls))


@app.command("init")
def init_study(directory: Annotated[Path, typer.Argument(metavar="DIR", help="The study's directory.")]) -> None:
    """Start a study: copy the shipped scenarios to DIR/scenarios."""
    from crnsim.scenario.json_schema import build_json_schema
    from crnsim.storage.files import check_writable, write_file

    target_directory = directory / "scenarios"
    check_writable(target_directory)
    # In a checkout the source directory is current; an editable install's copy of it may not be.
    checkout = Path(__file__).parents[2] / "scenarios"
    shipped = checkout if (checkout.parent / "pyproject.toml").is_file() else resources.files("crnsim_scenarios")
    files = {
        prefix + file.name: file.read_bytes()
        for prefix, source in (("", shipped), ("papers/", shipped / "papers"))
        for file in source.iterdir()
        if file.is_file()
    }
    files["scenario.schema.json"] = build_json_schema().encode()
    existing_names = sorted(name for name in files if (target_directory / name).exists())
    for name in files.keys() - existing_names:
        write_file(target_directory / name, files[name])
    print(
        f"Copied {len(files) - len(existing_names)} files to {target_directory}"
        + (f", and kept your own {len(existing_names)}." if existing_names else ".")
    )
    print(f"Next: cd {directory}, then crnsim run scenarios/ssdf.yaml")
