"""Tables and Zarr stores in, results and models out."""
