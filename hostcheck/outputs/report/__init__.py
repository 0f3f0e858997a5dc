"""One host's report, and the parts that its forms share."""
