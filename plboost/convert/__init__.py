"""Models in other languages and from other libraries."""
