"""A model on a server: `d3 serve`, vLLM, or another that speaks System One."""
