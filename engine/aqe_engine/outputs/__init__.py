"""The files that a job writes, and what they may replace."""
