"""System One over HTTP: guard -> body -> states -> dialects -> assets -> pipeline -> the host."""
