"""What is known of a graph's nodes, values and sizes. Nothing here edits it."""
