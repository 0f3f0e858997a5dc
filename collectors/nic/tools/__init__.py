"""Other programs' accounts of NICs."""
