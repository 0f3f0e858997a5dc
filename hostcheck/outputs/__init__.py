"""One module per form of output. Each turns a result into text, and writes nothing."""
