"""Answers drawn from reviews: how many, and what changed."""

from aqe_engine.process import restore_pandas

restore_pandas()
