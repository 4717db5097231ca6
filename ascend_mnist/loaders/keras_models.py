"""Opens a live Keras model, of Keras 2 or Keras 3, in eager mode or in graph mode."""

from __future__ import annotations

import importlib
import re
from typing import Any, Mapping, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_node, type_attr
from ascend_mnist.loaders.functions import named_tensors, read_values, traced_source
from ascend_mnist.loaders.naming import unique, with_keys_as_names
from ascend_mnist.loaders.source import Source
from ascend_mnist.runtime.internals import flatten_with_tuple_paths
from ascend_mnist.tensors import Shape

KIND = "Keras model"
# What AutoGraph and Keras put in front of an error's cause, and Keras 3's bold type.
_PREAMBLES = re.compile(r"(?s:\Ain user code:.*?\n +\w+Error: )|Exception encountered.*|\x1b\[\d+m")


def open_keras_model(model: Any, shapes: Mapping[str, Shape]) -> Source:
    if not model.built:
        raise InputError(
            f"The model {model.name} has not been built, so it has no weights yet.\n"
            "Start it with keras.Input, or call it once, and then load or train its weights."
        )
    outputs = getattr(model, "outputs", None)
    if outputs and type(getattr(outputs[0], "graph", None)) is tf.Graph:
        return _from_graph_mode(model)
    structure, specs = _inputs(model, shapes)

    def call(*values: tf.Tensor) -> Any:
        return model(tf.nest.pack_sequence_as(structure, values), training=False)

    try:
        traced = tf.function(call).get_concrete_function(*specs.values())
    except Exception as error:  # the model's own code may raise anything
        types = ", ".join(f"{name} as {spec.dtype.name}" for name, spec in specs.items())
        cause = _PREAMBLES.sub("", str(error)).strip().partition("\n")[0]
        raise InputError(
            f"TensorFlow cannot trace {model.name} with {types}: {cause}\n"
            "If it takes something else, give fix a tf.function with an input_signature."
        ) from error
    names = _output_names(model, traced.structured_outputs)
    return traced_source(KIND, traced, list(specs), names, call, lambda: _session(model))


def _inputs(model: Any, shapes: Mapping[str, Shape]) -> tuple[Any, dict[str, tf.TensorSpec]]:
    """The structure that the model takes, and what is in it, in the order of tf.nest."""
    if _has_layer_graph(model):
        structure = _declared(model, "inputs")
        tensors = tf.nest.flatten(structure)
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
        return structure, dict(zip(_layer_names(tensors), specs))

    structure = _seen_inputs(model)
    if structure is None and not shapes:
        raise InputError(
            f"The model {model.name} does not record its inputs. Start it with keras.Input, or "
            "name and size them with --input_shape, such as x:-1,28,28,1 (-1 stays open)."
        )
    if structure is None:
        specs = [tf.TensorSpec(shape, tf.float32) for shape in shapes.values()]
        structure = specs if len(specs) > 1 else specs[0]
    seen = dict(named_tensors(structure, "input"))
    if len(shapes) == len(seen) and not set(shapes) & set(seen):  # the user's own names
        seen = dict(zip(shapes, seen.values()))
    return structure, {
        name: tf.TensorSpec(shapes.get(name, [None, *spec.shape[1:]]), spec.dtype)
        for name, spec in seen.items()
    }


def _has_layer_graph(model: Any) -> bool:
    tensors = [*(getattr(model, "inputs", None) or ()), *(getattr(model, "outputs", None) or ())]
    return bool(tensors) and all(hasattr(tensor, "_keras_history") for tensor in tensors)


def _declared(model: Any, side: str) -> Any:
    """The inputs or outputs in the lists and dictionaries that the model was built with."""
    tensors = getattr(model, side)
    plain = tensors if len(tensors) > 1 else tensors[0]
    return getattr(model, f"_{side}_struct", getattr(model, f"_nested_{side}", plain))


def _seen_inputs(model: Any) -> Any:
    """The specs of what a subclassed model was first called with, as far as Keras noted it."""
    if getattr(model, "_saved_model_inputs_spec", None) is not None:  # Keras 2
        return model._saved_model_inputs_spec
    shapes = list((getattr(model, "_build_shapes_dict", None) or {}).values())
    if len(shapes) != 1:
        return None

    def specs(shape: Any) -> Any:  # Keras 3 notes no types
        if isinstance(shape, dict):
            return {key: specs(value) for key, value in shape.items()}
        is_shape = all(size is None or isinstance(size, int) for size in shape)
        return tf.TensorSpec(list(shape), tf.float32) if is_shape else [*map(specs, shape)]

    return specs(shapes[0])


def _output_names(model: Any, results: Any) -> list[str]:
    """Matched by their places in the result, as each library has its own order for a dictionary."""
    places = [place for place, _ in flatten_with_tuple_paths(results)]
    if _has_layer_graph(model):
        if len(places) == 1:
            return _layer_names(model.outputs)[:1]
        declared = dict(flatten_with_tuple_paths(_declared(model, "outputs")))
        if set(places) == set(declared):
            return _layer_names([declared[place] for place in places])
    return [name for name, _ in named_tensors(results, "output")]


def _layer_names(tensors: Sequence[Any]) -> list[str]:
    """Each input and output goes by its layer's name, as in Keras."""
    return unique([tensor._keras_history[0].name for tensor in tensors])


def _from_graph_mode(model: Any) -> Source:
    """The model is already part of the caller's graph, to which we add nothing."""
    graph_def = model.outputs[0].graph.as_graph_def()
    # Keras 2.2 keeps an update of state as a pair, and makes its op only when it first predicts.
    for index, update in enumerate(getattr(model, "state_updates", ())):
        if isinstance(update, tuple):
            edges, dtype = [update[0].op.name, update[1].name], type_attr(update[1].dtype)
            graph_def.node.append(new_node("Assign", f"update_of_state_{index}", edges, T=dtype))
    graph = Graph.from_graph_def(graph_def)
    session = _session(model, model.outputs[0].graph)
    known = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES) + list(model.weights)
    needed = graph.pruned_to([tensor.op.name for tensor in model.outputs]).nodes
    variables = {each.op.name: each for each in known if each.op.name in needed}
    source = Source(
        KIND,
        graph,
        read_values(variables, session).get,
        dict(zip(unique(model.input_names), (tensor.name for tensor in model.inputs))),
        dict(zip(unique(model.output_names), (tensor.name for tensor in model.outputs))),
    )
    return with_keys_as_names(source, [tensor.dtype.base_dtype for tensor in model.outputs])


def _session(model: Any, graph: tf.Graph | None = None) -> tf.Session:
    """The one that model.predict would use. tf.keras and the keras package each have their own."""
    modules = (base.__module__ for base in type(model).__mro__)
    package = next(name for name in modules if "keras" in name and ".engine." in name)
    with (graph or tf.get_default_graph()).as_default():
        return importlib.import_module(f"{package.split('.engine.')[0]}.backend").get_session()
