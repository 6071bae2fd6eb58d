"""The `sparse` package of the PyData community, as a source."""
