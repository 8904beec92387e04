"""Where the parts are: in memory, on disk, or on a cluster."""
