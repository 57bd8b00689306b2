"""YAML parsing and serialisation. The parser records each key's line number for error messages."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from crnsim.base import limits
from crnsim.base.errors import InputError, KeyPath

LineNumbers = dict[KeyPath, int]


def _build_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.width = 120
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    return yaml


def read_yaml(path: Path) -> tuple[Any, LineNumbers]:
    """Read the YAML file at `path`, and return its data and the line number of each key, as `parse_yaml` does."""
    try:
        with path.open("rb") as file:
            text = file.read(limits.SCENARIO_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(text) > limits.SCENARIO_BYTES:
        raise InputError(f"{path} is over the limit of {limits.SCENARIO_BYTES >> 20} MiB for a scenario.")
    return parse_yaml(text, str(path))


def parse_yaml(text: bytes | str, source: str) -> tuple[Any, LineNumbers]:
    """Parse one YAML document.

    Args:
        text: the document.
        source: the file or option that it came from, for error messages.

    Returns:
        The data, and the line number of each key and list item by its path.

    Raises:
        InputError: the text is malformed, or exceeds the limit on depth or on the number of values.
    """
    # Parsing is slow, so the number of values is first estimated from the separators.
    encoded = text if isinstance(text, bytes) else text.encode(errors="replace")
    if encoded.count(b",") + encoded.count(b"\n") > limits.YAML_VALUES:
        raise InputError(
            f"{source} holds more than the limit of {limits.YAML_VALUES:,} values. Put long lists in a table, and name "
            "that as `file`."
        )
    yaml = _build_yaml()
    try:
        root = yaml.compose(text)
        if root is None:
            return None, {}
        line_numbers: LineNumbers = {}
        _record_line_numbers(root, (), line_numbers, itertools.count(1), source)
        return yaml.constructor.construct_document(root), line_numbers
    except InputError:
        raise
    except RecursionError:
        raise _make_depth_error(source) from None
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.context, error.problem])).replace("\n", " ")
        fix = "Indent with spaces, not tabs." if "'\\t'" in problem else "Fix the YAML there or just above."
        raise InputError(f"{source}{line}: {problem}. {fix}") from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{source} cannot be read as YAML: {problem}. Save it as plain UTF-8 text.") from None


def _make_depth_error(source: str) -> InputError:
    return InputError(f"{source} nests deeper than the limit of {limits.YAML_DEPTH} levels, or refers to itself.")


def _record_line_numbers(
    node: Node, path: KeyPath, line_numbers: LineNumbers, node_counter: Iterator[int], source: str
) -> None:
    """Add the line of each key under `node` to `line_numbers`, and enforce the limits on size and depth.

    An alias is traversed at each use, so `node_counter` bounds the size of its expansion.
    """
    if next(node_counter) > limits.YAML_VALUES:
        raise InputError(
            f"{source} expands to more than the limit of {limits.YAML_VALUES:,} values. Check its aliases."
        )
    if len(path) > limits.YAML_DEPTH:
        raise _make_depth_error(source)
    if isinstance(node, MappingNode):
        for key, value in node.value:
            if isinstance(key, MappingNode | SequenceNode):
                raise InputError(f"{source}:{key.start_mark.line + 1}: a key must be a word. Check the brackets.")
            line_numbers[(*path, key.value)] = key.start_mark.line + 1
            _record_line_numbers(value, (*path, key.value), line_numbers, node_counter, source)
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            line_numbers[(*path, index)] = item.start_mark.line + 1
            _record_line_numbers(item, (*path, index), line_numbers, node_counter, source)


def to_yaml(data: Any) -> str:
    """Serialise `data` as YAML text, in insertion order and without aliases."""
    stream = io.StringIO()
    _build_yaml().dump(data, stream)
    return stream.getvalue()
