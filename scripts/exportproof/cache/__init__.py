"""Content keys and the store, which decide what is computed again."""
