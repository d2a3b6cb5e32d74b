"""`d3 compare`: the same requests on two sides, and how far their answers differ."""
