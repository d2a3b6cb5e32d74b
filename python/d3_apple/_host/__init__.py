"""The one path from a request to a response, above every backend."""
