"""The error that a user can put right."""

import itertools
import re
from collections.abc import Collection

# A terminal obeys control characters. Surrogates stand for the bytes of a file's name that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class InputError(ValueError):
    """Bad data, settings or files. The message is one line that names the cause and the remedy."""


def listed(names: Collection[object], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    shown = ", ".join(repr(str(name)) for name in itertools.islice(names, most))
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(text: str) -> str:
    """Text that may hold users' names, safe to show."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(w in str(error) for w in words))


def one_line(reason: object) -> str:
    """Another library's message, to quote inside one of ours."""
    return " ".join(str(reason).split())
