"""Published defences that make the global decision themselves."""
