"""The floor of a Zarr job: read DATA's inputs once and rewrite OUTPUT, with plain Zarr."""

import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count, sync

import numpy as np
import zarr


def main(data, output):
    inputs = [a for name, a in zarr.open_group(data, mode="r").arrays() if name != "y_true"]
    written = dict(zarr.open_group(output, mode="r").arrays())
    group = zarr.open_group(output, mode="w")
    outputs = [
        group.create_array(
            name, shape=a.shape, chunks=a.chunks, dtype=a.dtype, compressors=a.compressors
        )
        for name, a in written.items()
    ]
    step = outputs[0].chunks[0]

    def copy(first):
        rows = [array[first : first + step] for array in inputs]
        for array in outputs:
            array[first : first + step] = np.ones((len(rows[0]), *array.shape[1:]), array.dtype)

    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(copy, range(0, inputs[0].shape[0], step)))
    sync()  # dwsl, too, waits until its output is on the disk.


if __name__ == "__main__":
    main(*sys.argv[1:])
