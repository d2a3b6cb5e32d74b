"""What the commands do with a model: evaluate, compare, examine and time it."""
