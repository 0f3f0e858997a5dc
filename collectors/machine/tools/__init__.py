"""Other programs' accounts of the machine."""
