"""The benchmark behind `pysuper bench` and `make gpu`."""
