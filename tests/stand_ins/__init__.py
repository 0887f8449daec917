"""Stand-ins for NVIDIA's libraries. With them, host code runs unchanged and its kernels run in the executor."""
