"""An OpenAI-compatible proxy that lets a model read each search result once."""
