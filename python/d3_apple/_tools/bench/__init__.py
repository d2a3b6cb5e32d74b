"""`d3 bench`: named workloads, timed on one or several contenders that take turns."""
