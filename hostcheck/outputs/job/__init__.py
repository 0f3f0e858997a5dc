"""The report of `hostcheck job` as text, JSON and HTML."""
