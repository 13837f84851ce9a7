"""Checking values from outside against a dataclass's types and bounds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any, cast

from annotated_types import Ge, Gt, Lt

from .errors import InputError

Count = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
Amount = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Lt(1)]


class Checked:
    """The base of dataclasses that `checked` builds."""

    __pydantic_config__: Any = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012


@functools.cache
def _adapter(kind: Any) -> Any:
    import pydantic  # `--help` does not wait for it

    return pydantic.TypeAdapter(kind)


def checked[Kind](kind: type[Kind], values: dict[str, Any] | str, spell: Callable[[str], str] = str) -> Kind:
    """From a dict, or strictly from JSON text. The error names the first wrong field, as `spell` writes it."""
    import pydantic

    adapter = _adapter(cast(Any, kind))
    try:
        return (
            adapter.validate_json(values, strict=True) if isinstance(values, str) else adapter.validate_python(values)
        )
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    place = spell(".".join(part for part in error["loc"] if isinstance(part, str)))
    if error["type"] == "value_error":
        raise InputError(f"{place}: " * bool(place) + str(error["ctx"]["error"]))
    if error["type"] == "missing":
        raise InputError(f"{place} is missing")
    if error["type"] == "unexpected_keyword_argument":
        known = "" if len(error["loc"]) > 1 else "; there are " + ", ".join(map(spell, field_names(kind)))
        raise InputError(f"there is no {place!r}{known}")
    raise InputError(f"{place} must {error['msg'].partition(' should ')[2]}, not {error['input']!r:.60}")


def field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]
