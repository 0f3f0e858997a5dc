"""Where the tests find the checkout, and the real samples that may lie beside it."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SHARED = CHECKOUT.parent / "shared"
