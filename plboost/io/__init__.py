"""Reading sources and publishing output."""
