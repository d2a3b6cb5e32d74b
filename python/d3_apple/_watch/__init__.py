"""From a camera, a stream or a file to steady events, through any `Model`."""
