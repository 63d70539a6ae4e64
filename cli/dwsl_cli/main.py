"""The ``dwsl`` command. The library is imported inside each command, so that help is instant."""

import click

import dwsl
from dwsl_cli import data, job_file, learning
from dwsl_cli.running import collect_garbage_rarely, exit_on_sigterm


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(dwsl.__version__)
def cli() -> None:
    """Learn from labels that are few, uncertain or wrong, on data larger than memory.

    DATA is a path, glob or URL of CSV, Parquet or Zarr. The exit status is 0 when done, 2 for bad
    usage or input, and 1 otherwise.
    """


for command in (
    learning.regress,
    learning.classify,
    learning.predict,
    learning.report,
    learning.evaluate,
    learning.demo,
    data.convert,
    data.synth,
    data.weaken,
    data.info,
    job_file.run,
):
    cli.add_command(command)


def main() -> None:
    collect_garbage_rarely()
    exit_on_sigterm()
    cli()
