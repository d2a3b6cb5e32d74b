"""Measuring a model against labels: its answers on cases, and its alarms on clips."""
