"""Answers drawn from reviews: how many, and what changed."""
