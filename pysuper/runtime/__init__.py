"""Compiles kernels and runs them, on a GPU or in the PTX executor."""
