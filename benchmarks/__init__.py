"""Times us beside the peers. `make bench` runs it, and docs/benchmarks.md has the method."""
