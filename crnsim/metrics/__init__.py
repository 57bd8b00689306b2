"""The declarations of the metrics, the observers that count them, and their estimators.

Importing this package registers the built-in metrics.
"""

from crnsim.metrics import built_in

__all__ = ["built_in"]
