"""Models that run in this process. Only `options` and `engine` can be imported without the `local` extra."""
