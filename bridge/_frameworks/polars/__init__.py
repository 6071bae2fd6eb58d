"""Polars, whose dense columns the core reads through Arrow's C data interface."""
