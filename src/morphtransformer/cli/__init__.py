"""The command line. It parses and calls; torch is imported only once a command needs it."""

import os
import sys
import warnings

import typer

from ..errors import InputError, is_out_of_memory, printable
from ..exiting import skip_last_sweep
from ..launch import is_first_rank
from . import commands
from .shell import safe_output

app = typer.Typer(
    help="Train and use image classifiers built on learnable dilation and erosion.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    commands.train,
    commands.evaluate,
    commands.predict,
    commands.explain,
    commands.export,
    commands.compare,
    commands.reproduce,
):
    app.command()(command)


def _fail(error: Exception, message: str, status: int = 1) -> None:
    ranks = getattr(error, "ranks", None)  # if all of them have this error
    if not ranks or ranks.is_first:
        print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
    if ranks:
        ranks.gathered(None)  # torchrun would stop rank 0 as soon as another had failed
    sys.exit(status)


def main() -> None:
    warnings.filterwarnings("ignore", module="PIL")  # it warns of images that the decoder then refuses itself
    try:
        with safe_output():
            status = app(sys.argv[1:] or ["--help"], prog_name="morphtransformer", standalone_mode=False)
    except InputError as error:
        _fail(error, str(error))
    except BrokenPipeError:  # as in `predict ... | head`
        os._exit(1)
    except OSError as error:
        _fail(error, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if is_out_of_memory(error):
            _fail(error, "out of memory; close other programs, or try --device cpu or a smaller --image-size")
        if not hasattr(error, "format_message"):  # Typer does not export the class of its usage errors
            raise
        if not is_first_rank():  # which has the same arguments, and fails for all
            return
        _fail(error, f"{error.format_message()} See --help.", 2)
    finally:
        skip_last_sweep()
    sys.exit(status)
