"""Applying fitted trees to a frame."""
