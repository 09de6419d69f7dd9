"""Search engines for ThinkQE, and the files that they are judged by."""
