"""Model files in and out: loading, limits, saving and sample inputs."""
