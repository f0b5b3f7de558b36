"""Single decision trees: growing them on ranks, pruning them and reading them."""
