"""Loading a scenario from a YAML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crnsim.base.errors import InputError
from crnsim.base.messages import format_value
from crnsim.base.settings import resolve_paths_from
from crnsim.scenario.derivation import DerivableScenario
from crnsim.scenario.origin import Origin
from crnsim.scenario.overrides import apply_changes, map_leaves, parse_key_path
from crnsim.scenario.yaml_text import read_yaml


def read_scenario[ScenarioType: DerivableScenario](
    cls: type[ScenarioType], file: Path, excluded_keys: tuple[str, ...] = (), changes: Mapping[str, Any] | None = None
) -> ScenarioType:
    """Read a YAML file and validate it as a scenario.

    Args:
        cls: the scenario class to build.
        file: the YAML file. Relative paths in it are resolved against its directory.
        excluded_keys: top-level keys of the file to ignore.
        changes: values by dotted key, applied before validation.

    Raises:
        InputError: the file is unreadable or invalid. The message gives its name and line.
    """
    document, line_numbers = read_yaml(file)
    if not isinstance(document, dict):
        raise InputError(
            f"{file} is {format_value(document)}, but a scenario is a mapping of keys, such as `rounds: 5000`."
        )
    config = {"name": file.stem} | {key: value for key, value in document.items() if key not in excluded_keys}
    values_by_path = {
        parse_key_path(key): map_leaves(value, _resolve_existing_file) for key, value in (changes or {}).items()
    }
    origin = Origin(file, line_numbers, tuple(values_by_path))
    with origin.locate_errors(), resolve_paths_from(file.parent):
        scenario = cls.model_validate(apply_changes(config, values_by_path))
    scenario._origin = origin
    return scenario


def _resolve_existing_file(value: Any) -> Any:
    """Return `value` as an absolute path if it names a file relative to the working directory, else unchanged."""
    is_file = isinstance(value, str | Path) and Path(value).suffix and Path(value).is_file()
    return Path(value).absolute() if is_file else value
