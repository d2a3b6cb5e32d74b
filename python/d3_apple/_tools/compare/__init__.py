"""`d3 compare`: the same requests on two targets, and how far their answers differ."""
