"""From a camera, a stream or a file to steady events, through any `Model`."""

# A watch looks at everything unless told otherwise, but a search of hours of footage does not.
SEARCH_SKIP_STILL = 60.0
