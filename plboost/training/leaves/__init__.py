"""Leaf values: the group-by, and the two ways of narrowing a quantile."""
