"""Each rewrite is a function from graph to graph. With nothing to do, it returns its argument."""
