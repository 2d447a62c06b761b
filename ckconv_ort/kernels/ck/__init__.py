"""Convolutions as instances of AMD's CK Tile."""
