"""Passes that bring the forms in which a network arrives into the one that the rules match."""
