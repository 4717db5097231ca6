"""Opens a tf.function, or a live Keras 2 or Keras 3 model, in eager mode or in graph mode."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import inspect
import re
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_const, new_node, type_attr
from ascend_mnist.loaders.original import Answers, Original, assign
from ascend_mnist.loaders.source import Source, unique, with_keys_as_names
from ascend_mnist.runtime.internals import argument_names, eager_mode, flatten_with_tuple_paths
from ascend_mnist.tensors import Shape

_KIND = "Keras model"
# What AutoGraph and Keras put in front of an error's cause, and Keras 3's bold type.
_PREAMBLES = re.compile(r"(?s:\Ain user code:.*?\n +\w+Error: )|Exception encountered.*|\x1b\[\d+m")


def open_function(function: Any, shapes: Mapping[str, Shape]) -> Source:
    declared = getattr(function, "input_signature", None)
    if hasattr(function, "get_concrete_function"):
        function = function.get_concrete_function(*_missing_signature(function, shapes))
    keywords = argument_names(function)

    def call(*values: tf.Tensor) -> Any:
        return function(**dict(zip(keywords, values)))

    positional, by_keyword = function.structured_input_signature or ((), {})
    structure = [*(declared or positional), *(by_keyword[key] for key in sorted(by_keyword))]
    inputs = dict(enumerate(keywords))
    leaves = flatten_with_tuple_paths(structure)
    if len(leaves) == len(keywords):  # or else some arguments are no tensors
        for index, (path, spec) in enumerate(leaves):
            if spec.name != keywords[index]:  # TensorFlow numbers a dictionary's tensors: d, d_1
                inputs[index] = _key_name(path[1:]) or keywords[index]
        inputs = {index: inputs[index] for index in _own_order(structure)}
    outputs = [name for name, _ in _named_tensors(function.structured_outputs, "output")]
    return _traced_source("function", function, inputs, outputs, call, tf.get_default_session)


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
    inputs = {index: list(specs)[index] for index in _own_order(structure)}
    return _traced_source(_KIND, traced, inputs, names, call, lambda: _session(model))


def _inputs(model: Any, shapes: Mapping[str, Shape]) -> tuple[Any, dict[str, tf.TensorSpec]]:
    """Returns the structure that the model takes, and its tensors in the order of tf.nest."""
    if _has_layer_graph(model):
        structure = _declared(model, "inputs")
        tensors = tf.nest.flatten(structure)
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
        return structure, dict(zip(_input_names(structure), specs))

    structure = _seen_inputs(model)
    if structure is None and not shapes:
        raise InputError(
            f"The model {model.name} does not record its inputs. Start it with keras.Input, or "
            "name and size them with --input_shape, such as x:-1,28,28,1 (-1 is dynamic)."
        )
    if structure is None:
        specs = [tf.TensorSpec(shape, tf.float32) for shape in shapes.values()]
        structure = specs if len(specs) > 1 else specs[0]
    seen = dict(_named_tensors(structure, "input"))
    if len(shapes) == len(seen) and not set(shapes) & set(seen):  # the user's own names
        own_names = dict(zip(_own_order(structure), shapes))
        seen = {own_names[index]: spec for index, spec in enumerate(seen.values())}
    return structure, {
        name: tf.TensorSpec(shapes.get(name, [None, *spec.shape[1:]]), spec.dtype)
        for name, spec in seen.items()
    }


def _input_names(structure: Any) -> list[str]:
    """Names each input after its key in a dictionary, or else after its layer."""
    leaves = flatten_with_tuple_paths(structure)
    return unique([_key_name(path) or x._keras_history[0].name for path, x in leaves])


def _has_layer_graph(model: Any) -> bool:
    tensors = [*(getattr(model, "inputs", None) or ()), *(getattr(model, "outputs", None) or ())]
    return bool(tensors) and all(hasattr(tensor, "_keras_history") for tensor in tensors)


def _declared(model: Any, side: str) -> Any:
    """Returns the inputs or outputs in the lists and dictionaries that the model was built with."""
    tensors = getattr(model, side)
    plain = tensors if len(tensors) > 1 else tensors[0]
    return getattr(model, f"_{side}_struct", getattr(model, f"_nested_{side}", plain))


def _seen_inputs(model: Any) -> Any:
    """Returns the specs that a subclassed model was first called with, if Keras noted them."""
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
    """Names the results by their places, as each library has its own order for a dictionary."""
    places = [place for place, _ in flatten_with_tuple_paths(results)]
    if _has_layer_graph(model):
        if len(places) == 1:
            return _layer_names(model.outputs)[:1]
        declared = dict(flatten_with_tuple_paths(_declared(model, "outputs")))
        if set(places) == set(declared):
            return _layer_names([declared[place] for place in places])
    return [name for name, _ in _named_tensors(results, "output")]


def _layer_names(tensors: Sequence[Any]) -> list[str]:
    return unique([tensor._keras_history[0].name for tensor in tensors])


def _from_graph_mode(model: Any) -> Source:
    """Opens a model that is already part of the caller's graph, and adds nothing to that graph."""
    graph_def = model.outputs[0].graph.as_graph_def()
    updates = []
    for index, update in enumerate(getattr(model, "state_updates", ())):
        if isinstance(update, tuple):  # Keras 2.2 makes the op only when it first predicts
            edges, dtype = [update[0].op.name, update[1].name], type_attr(update[1].dtype)
            graph_def.node.append(new_node("Assign", f"update_of_state_{index}", edges, T=dtype))
            updates.append(graph_def.node[-1].name)
        else:
            updates.append(getattr(update, "op", update).name)
    graph = Graph.from_graph_def(graph_def)
    session = _session(model, model.outputs[0].graph)
    known = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES) + list(model.weights)
    needed = graph.pruned_to([*(tensor.op.name for tensor in model.outputs), *updates]).nodes
    variables = {each.op.name: each for each in known if each.op.name in needed}
    values = _read_values(variables, session)
    structure = _declared(model, "inputs") if _has_layer_graph(model) else model.inputs
    names = _input_names(structure) if _has_layer_graph(model) else unique(model.input_names)
    source = Source(
        _KIND,
        graph,
        Original(graph, functools.partial(assign, values)),
        values.get,
        {names[index]: model.inputs[index].name for index in _own_order(structure)},
        dict(zip(unique(model.output_names), (tensor.name for tensor in model.outputs))),
        updates=updates,
    )
    return with_keys_as_names(source, [tensor.dtype.base_dtype for tensor in model.outputs])


def _session(model: Any, graph: tf.Graph | None = None) -> tf.Session:
    """Returns model.predict's session. tf.keras and the keras package each have their own."""
    modules = (base.__module__ for base in type(model).__mro__)
    package = next(name for name in modules if "keras" in name and ".engine." in name)
    with (graph or tf.get_default_graph()).as_default():
        return importlib.import_module(f"{package.split('.engine.')[0]}.backend").get_session()


def _named_tensors(structure: Any, default: str) -> list[tuple[str, Any]]:
    """Names each tensor of a nested structure after its keys. output_0 is the first of a list."""
    named = []
    for path, value in flatten_with_tuple_paths(structure):
        parts = path if path and isinstance(path[0], str) else (default, *(path or [0]))
        if value is not None:
            named.append(("_".join(map(str, parts)), value))
    return named


def _key_name(path: Sequence[Any]) -> str:
    """Returns the name of a tensor in a dictionary, or "" if it is in none."""
    return "_".join(map(str, path)) if any(isinstance(part, str) for part in path) else ""


def _own_order(structure: Any) -> list[int]:
    """Lists the tensors in the author's order, by their positions in tf.nest's sorted one."""

    def leaves(part: Any) -> list[int]:
        if isinstance(part, int):
            return [part]
        children = part.values() if isinstance(part, Mapping) else part
        return [index for child in children for index in leaves(child)]

    return leaves(tf.nest.pack_sequence_as(structure, [*range(len(tf.nest.flatten(structure)))]))


def _traced_source(
    kind: str,
    traced: Any,
    inputs: Mapping[int, str],
    outputs: Sequence[str],
    call: Callable[..., Any],
    get_session: Callable[[], tf.Session | None],
) -> Source:
    """Opens a concrete function. `call` is the original, and takes the same arguments.

    `inputs` has each argument's position and name, in the model's own order. `get_session` is
    needed only for a model that was built in graph mode.
    """
    if not outputs or len(outputs) != len(traced.outputs):
        raise InputError(f"The {kind} must return dense tensors, which are all that atc takes.")
    captures = dict(zip((x.op.name for x in traced.inputs[len(inputs) :]), traced.captured_inputs))
    variables, constants = _sorted_captures(captures, traced.graph.variables)
    is_eager = all(hasattr(tensor, "numpy") for tensor in captures.values())
    values = _read_values({**variables, **constants}, None if is_eager else get_session())

    graph = Graph.from_graph_def(traced.graph.as_graph_def())
    nodes = [*graph, *(new_const(name, values[name]) for name in constants)]
    nodes += [_variable_node(name, variable) for name, variable in variables.items()]
    graph = Graph(nodes, (), graph.header)
    original = Original(graph, functools.partial(assign, values))
    if is_eager and tf.executing_eagerly():  # or else the graph runs, in a session of our own
        start = [(variable, values[name]) for name, variable in variables.items()]
        call_model = functools.partial(_in_a_row, call, list(inputs), start)
        original = dataclasses.replace(original, call_model=call_model)
    source = Source(
        kind,
        graph,
        original,
        values.get,
        dict(zip(unique(list(inputs.values())), (traced.inputs[index].name for index in inputs))),
        dict(zip(unique(outputs), (tensor.name for tensor in traced.outputs))),
    )
    return with_keys_as_names(source, [tensor.dtype for tensor in traced.outputs])


def _read_values(tensors: Mapping[str, Any], session: tf.Session | None) -> dict[str, np.ndarray]:
    """Reads variables and tensors. In graph mode their values are in the session."""
    try:
        with contextlib.nullcontext() if session else eager_mode():
            values = session.run(tensors) if session else {n: tensors[n].numpy() for n in tensors}
    except (AttributeError, NotImplementedError, ValueError, tf.errors.OpError) as error:
        raise InputError(
            f"The model's weights cannot be read: {first_line(error)}\nIn graph mode, call fix "
            "inside `with session.as_default():`, with the session that holds them."
        ) from error
    return {name: np.asarray(value) for name, value in values.items()}


def _missing_signature(function: Any, shapes: Mapping[str, Shape]) -> list[tf.TensorSpec]:
    if function.input_signature is not None:
        return []
    parameters = inspect.signature(function.python_function).parameters.values()
    names = [each.name for each in parameters if each.default is each.empty]
    if not set(names) <= set(shapes):
        raise InputError(
            "The function does not say what it takes. Give it an input_signature, or pass "
            "function.get_concrete_function(tf.TensorSpec(...)) to fix."
        )
    return [tf.TensorSpec(shapes[name], tf.float32) for name in names]


def _sorted_captures(
    captures: Mapping[str, tf.Tensor], used: Sequence[tf.Variable]
) -> tuple[dict[str, tf.Variable], dict[str, tf.Tensor]]:
    """Splits what the function takes from outside into variables and plain tensors."""
    by_handle = {id(variable.handle): variable for variable in used}
    variables, constants = {}, {}
    for name, tensor in captures.items():
        if id(tensor) in by_handle:
            variables[name] = by_handle[id(tensor)]
        elif tensor.dtype in (tf.resource, tf.variant, tf.string):
            raise InputError(
                f"The model uses a lookup table or text, at {name}, and atc has neither.\n"
                "Give fix a model that starts after it, with numbers as its input."
            )
        else:
            constants[name] = tensor
    return variables, constants


def _variable_node(name: str, variable: tf.Variable) -> tf.NodeDef:
    shape = tf.AttrValue(shape=variable.shape.as_proto())
    return new_node("VarHandleOp", name, dtype=type_attr(variable.dtype), shape=shape)


def _in_a_row(
    call: Callable[..., Any],
    positions: Sequence[int],
    start: Sequence[tuple[tf.Variable, np.ndarray]],
    calls: Answers,
) -> Answers:
    """Calls the live model several times, and then resets its state and its seeds."""
    with eager_mode():
        try:
            arguments = ([values[i] for i in np.argsort(positions)] for values in calls)
            results = (call(*map(tf.constant, values)) for values in arguments)
            return [[y.numpy() for _, y in _named_tensors(each, "")] for each in results]
        finally:
            for variable, value in start:
                if not np.array_equal(variable.numpy(), value):
                    variable.assign(value)
