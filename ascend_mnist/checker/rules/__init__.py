"""Each rule looks at a graph and yields its findings."""
