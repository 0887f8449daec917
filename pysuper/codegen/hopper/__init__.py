"""What a program with `warpgroups` does differently: how tiles are copied, and how they are multiplied."""
