"""Shards of rows, their spans, and their running predictions."""
