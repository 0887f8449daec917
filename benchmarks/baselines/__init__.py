"""The benchmark programs as others would run them. This folder is also `pysuper.bench.baselines`."""
