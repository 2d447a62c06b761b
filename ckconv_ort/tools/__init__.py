"""What the `ckconv` commands do. Each returns a result that prints as text or as JSON."""
