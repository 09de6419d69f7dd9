"""Where notes are kept."""
