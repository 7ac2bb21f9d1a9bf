"""turnlog beside its peers, interleaved and at equal durability: `python -m benchmarks.peers`."""
