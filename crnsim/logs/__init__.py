"""Analysis of recorded logs: attacker detection, fusion and occupancy."""
