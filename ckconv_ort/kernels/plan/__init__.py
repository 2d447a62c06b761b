"""What a kernel library builds an op's launches from, and their estimated cost."""
