"""Choosing a configuration for a problem, by timing candidates. It knows no kind of kernel."""
