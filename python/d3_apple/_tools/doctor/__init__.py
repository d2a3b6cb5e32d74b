"""`d3 doctor`: what this machine is, and whether each way of running a model works on it."""
