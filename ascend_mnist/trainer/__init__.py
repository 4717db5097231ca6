"""What the reference needs around its loop: a model in a graph, a resumable run and a report."""
