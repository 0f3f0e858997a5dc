"""From a host's findings to one plan that ends them."""
