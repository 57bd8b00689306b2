"""Studies of many runs: sweeps, the arena, tuning and the red team."""
