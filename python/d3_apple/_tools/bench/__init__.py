"""`d3 bench`: named workloads, timed on one or several variants that take turns."""
