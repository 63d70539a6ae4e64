"""The cluster ensemble, its low-rank graph and the Woodbury solve."""
