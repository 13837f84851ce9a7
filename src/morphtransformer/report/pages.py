"""Filling in the templates. Every value is escaped, and the pages allow no script and no outside resource."""

from pathlib import Path, PureWindowsPath
from typing import Any

from ..files import write_atomically


def last_name(path: str) -> str:
    """All that a page shows of a path: it gets passed around, and a full path says who and where."""
    return PureWindowsPath(path).name or path  # which splits at both kinds of slash


def write_page(path: Path, template: str, **values: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["last_name"] = last_name
    environment.filters["percent"] = lambda share: "n/a" if share is None else f"{share:.2%}"
    environment.filters["number"] = lambda value, digits=0: "n/a" if value is None else f"{value:,.{digits}f}"
    write_atomically(path, environment.get_template(template).render(values).encode(errors="backslashreplace"))
