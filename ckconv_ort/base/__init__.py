"""What every layer uses: errors, paths, and files that are written whole or not at all."""
