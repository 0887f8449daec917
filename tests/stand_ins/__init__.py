"""Stand-ins for NVIDIA's libraries. Host code runs unchanged, and its kernels run in the executor."""
