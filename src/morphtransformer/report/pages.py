"""Filling in the templates. Every value is escaped, and the pages allow no script and no outside resource."""

from pathlib import Path
from typing import Any

from ..files import write_atomically


def write_page(path: Path, template: str, **values: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: "n/a" if share is None else f"{share:.2%}"
    environment.filters["number"] = lambda value, digits=0: "n/a" if value is None else f"{value:,.{digits}f}"
    write_atomically(path, environment.get_template(template).render(values).encode(errors="backslashreplace"))
