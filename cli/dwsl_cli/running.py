"""Around every command: progress, the summary, short errors and the exit status."""

import atexit
import functools
import gc
import json
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import click

from dwsl.errors import ClusterError, DriftError, InputError
from dwsl_cli import options
from dwsl_cli.display import showing_progress, summary_lines


def reported(command: Callable[..., dict[str, Any]]) -> Callable[..., None]:
    @options.reporting
    @functools.wraps(command)
    def run(as_json: bool, verbose: bool, quiet: bool, **arguments: Any) -> None:
        try:
            with showing_progress(quiet), warnings.catch_warnings():
                warnings.showwarning = _show_warning
                summary = command(**arguments)
        except click.ClickException:
            raise
        except Exception as error:
            if verbose:
                traceback.print_exc()
            click.echo(f"Error: {_explain(error)}", err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)
        if as_json:
            click.echo(json.dumps(summary, indent=2))
        elif not quiet:
            hidden = () if verbose or command.__name__ == "info" else ("seconds",)
            shown = {key: value for key, value in summary.items() if key not in hidden}
            click.echo("\n".join(summary_lines(shown)))

    return run


def exit_on_sigterm() -> None:
    """As an exception, so that drafts are removed and the cluster's work is cancelled."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def collect_garbage_rarely() -> None:
    """Full collections during imports and at exit would take a third of a small job's time."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | ClusterError | DriftError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (run with -v for the traceback)"


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)
