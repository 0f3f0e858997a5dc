"""`hostcheck serve`: checks the host at intervals, and serves the latest result over HTTP."""
