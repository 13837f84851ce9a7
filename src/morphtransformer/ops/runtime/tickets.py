"""How the threads in a kernel share out its work, by the counters at the start of its call."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from .simd import I64, emits
from .threads import NEXT_TASK


def _emit_ticket(builder: Any, counters: Any, which: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(counters, [which]), I64(1), "acq_rel")


@intrinsic
def take_ticket(typer: Any, counters: Any, which: Any) -> Any:
    """Add one to a counter that threads share, and return what it held. It sees what earlier takers wrote."""
    return emits(types.int64, (counters, types.int64), lambda b, _, start, offset: _emit_ticket(b, start, offset))


class _Tasks(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Tasks", types.int64)


@register_model(_Tasks)
class _TasksModel(models.StructModel):
    def __init__(self, manager: Any, tasks: _Tasks) -> None:
        super().__init__(manager, tasks, [("counters", types.CPointer(types.int64)), ("count", types.int64)])


@lower_builtin("iternext", _Tasks)
@iternext_impl(RefType.UNTRACKED)
def _next_task(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    counters, count = cgutils.unpack_tuple(builder, values[0], 2)
    task = _emit_ticket(builder, counters, I64(NEXT_TASK))
    result.set_valid(builder.icmp_signed("<", task, count))
    result.yield_(task)


@intrinsic
def own_tasks(typer: Any, counters: Any, count: Any) -> Any:
    """Iterates over those numbers below `count` that this thread is the first to take."""
    return emits(_Tasks(), (counters, types.int64), lambda b, _, *fields: cgutils.make_anonymous_struct(b, fields))
