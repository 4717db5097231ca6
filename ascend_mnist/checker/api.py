"""`ascend_mnist.check`, which the verb calls too."""

from __future__ import annotations

import os
from pathlib import Path

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.judging import check_graph
from ascend_mnist.checker.report import Report
from ascend_mnist.chips import DEFAULT_SOC_VERSION
from ascend_mnist.errors import InputError
from ascend_mnist.graph.inputs import parse_input_shape
from ascend_mnist.loaders.reading import read_graph_def
from ascend_mnist.runtime.quiet import quietly


@quietly()
def check(
    graph: str | os.PathLike[str] | tf.GraphDef,
    *,
    soc_version: str = DEFAULT_SOC_VERSION,
    input_shape: str = "",
    target: str = "atc",
) -> Report:
    """Says whether atc should accept a frozen graph for a chip, and what the .om will be like.

    `graph` is the path of a .pb, or a GraphDef. `input_shape` is as for atc: "x:1,224,224,3".
    `target` is "atc", or "omg" for the converter before CANN.

    Faults of the graph are in the report's `errors` and `warnings`. InputError is raised only if
    there is no graph to judge, or if an argument is unusable.
    """
    shapes = parse_input_shape(input_shape)
    if isinstance(graph, tf.GraphDef):
        return check_graph(graph, target, shapes, soc_version=soc_version)
    if not isinstance(graph, (str, os.PathLike)):
        raise InputError(
            f"check takes the path of a frozen graph, not a {type(graph).__name__}.\n"
            'To freeze a live model, call: ascend_mnist.fix(model, "model.pb")'
        )
    path = Path(graph)
    graph_def, is_text = read_graph_def(path)
    return check_graph(
        graph_def, target, shapes, soc_version=soc_version, path=path, is_text=is_text
    )
