"""Whole fields of view in tiles, and series of stacks, in this process or on a dask cluster."""
