"""The outside world: wire dialects, HTTP, models, stores, tokenizers and prices."""
