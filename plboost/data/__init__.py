"""What a column means: its type, role and bins."""
