"""`serve`: checks on their own clock, and the last result over HTTP."""
