"""From a state, media and questions to token ids and positions."""
