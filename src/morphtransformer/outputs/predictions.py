"""What a table of predictions needs beyond other results: paths that can be followed, and a rule for partial ones."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError, listed


def path_speller(given: Sequence[Path], out: Path | None) -> Callable[[str], str]:
    """Paths stay as they were given if a reader, who looks from the table's folder upwards, finds them first."""
    if out is None:
        return str
    folder = out.parent.resolve()

    def is_found(path: Path) -> bool:
        first = next((start / path for start in (folder, *folder.parents) if (start / path).exists()), None)
        return first is not None and first.samefile(path)

    is_plain = Path.cwd() in (folder, *folder.parents) and all(map(is_found, filter(Path.exists, given)))
    return str if is_plain else os.path.abspath


def check_worth_replacing(out: Path | None, failed: Sequence[str], count: int) -> None:
    """A few damaged images still leave a result. A mistyped path or a lost drive must not cost the earlier one."""
    if out is None or not out.exists() or not out.stat().st_size:
        return
    if missing := [name for name in failed if not os.path.lexists(name)]:
        raise InputError(f"cannot find {listed(missing)}, so {out} is kept as it was; mend the path or leave it out")
    if 2 * len(failed) > count:
        raise InputError(
            f"cannot read {len(failed):,} of {count:,} images, such as {failed[0]}, so {out} is kept as it was;"
            " mend them, or choose another --out"
        )
