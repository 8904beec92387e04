"""Files and frames, read into typed columns: in memory, on disk or on a Dask cluster."""
