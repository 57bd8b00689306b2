"""Converting pydantic's validation errors to one message with the location, value, rule and fix."""

import re
import reprlib
from typing import Any

from pydantic import ValidationError

from crnsim.base.errors import InputError, suggest_choice

_RULES = {
    "greater_than": "be above {gt:,.12g}",
    "greater_than_equal": "be at least {ge:,.12g}",
    "less_than": "be below {lt:,.12g}",
    "less_than_equal": "be at most {le:,.12g}",
    "finite_number": "be a finite number",
    "float_parsing": "be a number",
    "float_type": "be a number",
    "int_parsing": "be a whole number",
    "int_type": "be a whole number",
    "int_from_float": "be a whole number",
    "bool_parsing": "be true or false",
    "bool_type": "be true or false",
    "string_type": "be text; put it in quotes",
    "tuple_type": "be a list, such as [a, b]",
    "dict_type": "be a mapping, such as {{key: value}}",
    "model_type": "be a mapping, such as {{key: value}}",
    "too_short": "have a length of at least {min_length}",
    "too_long": "have a length of at most {max_length}",
}


def format_value(value: object) -> str:
    """Format a value for an error message, in YAML's spelling and abbreviated if it is long."""
    if value is None:
        return "empty"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)


def convert_validation_error(error: ValidationError) -> InputError:
    """Convert the first error in `error` to an InputError. Later errors are often consequences of the first."""
    detail = error.errors(include_url=False)[0]
    # A union's branches are tagged <like this>, and are no part of the key.
    path = tuple(part for part in detail["loc"] if not str(part).startswith("<"))
    value = detail["input"]
    context = detail.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, InputError):
        return InputError(cause.problem, (*path, *cause.path))
    if detail["type"] == "missing":
        return InputError("is missing, and has no default. Add it.", path)
    if detail["type"] == "literal_error" and (choices := re.findall("'(.*?)'", context["expected"])):
        return InputError(f"is {format_value(value)}, which is not a choice. {suggest_choice(value, choices)}", path)
    if detail["type"] in _RULES:
        rule = _RULES[detail["type"]].format(**context)
        return InputError(f"is {format_value(value)}, but must {rule}.{_suggest_number_format(value)}", path)
    return InputError(f"is {format_value(value)}: {cause or detail['msg']}", path)


def _suggest_number_format(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    if percent := re.fullmatch(r"\s*(\d+\.?\d*)\s*%", value):
        return f" For {value}, write {float(percent[1]) / 100:g}."
    if re.fullmatch(r"-?\d[\d.]*([, ]\d+)+(\.\d+)?", value):
        return " Write it with a decimal point and no thousands separator."
    if re.fullmatch(r"-?[\d.]+\s*[A-Za-z]+", value):
        return " Leave out the unit: it stands in the key's name."
    return ""
