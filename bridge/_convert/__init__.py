"""`to`, `explain` and `stack`, with containers, specs, the plan and the limits of targets.

It may import `_ingest` and `core`, and names no framework.
"""
