"""`d3 calibrate`: fitting a model's probabilities to the user's labels."""
