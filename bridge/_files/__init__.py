"""`open`, `load` and `save`, over one registry of file formats.

`folders` finds the file that a path stands for, `registry` recognises it, and its format's module lists it
as lazy `entries`. This package may import `_processes` and the layers below it, and no framework.
"""
