"""Local paths and object stores."""
