"""Results: their tables, comparisons and files. Importing this registers every kind of result."""

from crnsim.results import kinds

__all__ = ["kinds"]
