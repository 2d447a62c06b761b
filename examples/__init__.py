"""Programs to run from the checkout, as `python -m examples.NAME`."""
