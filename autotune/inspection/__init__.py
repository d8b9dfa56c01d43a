"""Questions about a kernel: how fast it is, in which layout, and what was tuned."""
