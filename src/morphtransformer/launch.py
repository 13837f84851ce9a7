"""What torchrun tells each of its processes. It needs no torch, so a rank with nothing to do can leave at once."""

import os

_VARIABLES = ("WORLD_SIZE", "RANK", "LOCAL_RANK")


def has_other_ranks() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first_rank() -> bool:
    return not has_other_ranks() or int(os.environ.get("RANK", 0)) == 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def lone_environment() -> dict[str, str]:
    """For a child process, which would otherwise wait for the other ranks."""
    return {name: value for name, value in os.environ.items() if name not in _VARIABLES}
