"""What every other room builds on: errors, types, limits, files and questions."""

__version__ = "0.1.0"
