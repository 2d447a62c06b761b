"""Plans which matches to take and in which layout, and then edits the graph."""
