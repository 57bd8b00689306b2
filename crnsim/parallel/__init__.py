"""Execution on Dask workers: payloads, cache keys, tasks, grids and searches."""
