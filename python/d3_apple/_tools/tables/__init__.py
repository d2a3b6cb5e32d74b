"""Files of requests or labelled cases, read as rows."""
