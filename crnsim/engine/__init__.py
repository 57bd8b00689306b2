"""The simulation engine: a resolved configuration, one driver, and observers of its steps."""
