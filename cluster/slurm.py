"""Run a dwsl command on workers that Slurm provides. It needs the package dask-jobqueue.

    python cluster/slurm.py --queue short --jobs 8 -- run job.toml

The workers use this same Python, and must see the data's paths.
"""

import os
import subprocess
import sys
from pathlib import Path

import click
from dask_jobqueue import SLURMCluster


@click.command(help=__doc__)
@click.option("--queue")
@click.option("--interface", help="The network that the nodes share, such as ib0.")
@click.option("--jobs", default=4, show_default=True)
@click.option("--show-script", is_flag=True, help="Print the batch script, and submit nothing.")
@click.argument("command", nargs=-1)
def main(queue, interface, jobs, show_script, command):
    resources = {"cores": 8, "processes": 4, "memory": "16GB", "walltime": "01:00:00"}
    with SLURMCluster(
        queue=queue,
        interface=interface,
        **resources,
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        if show_script:
            click.echo(cluster.job_script())
            return
        cluster.scale(jobs=jobs)
        cluster.wait_for_workers(1)  # The rest join as the queue lets them.
        environment = os.environ | {"DASK_SCHEDULER_ADDRESS": cluster.scheduler_address}
        sys.exit(
            subprocess.call([Path(sys.executable).with_name("dwsl"), *command], env=environment)
        )


if __name__ == "__main__":
    main()
