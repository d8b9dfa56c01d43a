"""Benchmarks that need a GPU, PyTorch and CuPy. Run them with `python -m benchmarks.gpu`."""
