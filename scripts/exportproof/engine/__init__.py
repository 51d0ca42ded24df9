"""What runs a step: find it in the store by its key, or compute it in a child and commit it."""
