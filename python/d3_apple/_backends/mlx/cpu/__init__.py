"""What makes MLX bearable on a Linux CPU, where the tests run. Metal needs none of it."""
