"""Puts a builder's model into a tf.Graph, whether it is raw ops, Keras 2 or Keras 3.

Huawei's adapter trains graphs, not `fit`. So this finds what `fit` would run beside the logits.
"""

from __future__ import annotations

import dataclasses
import inspect
import random
import traceback
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.dataset import to_float
from ascend_mnist.runtime.session import open_session

_Result = Any  # a call's output, its losses and its updates
_LARGE = 2.0**20  # beside which a batch's own statistics hardly count
_LEAST_PROBABILITY = 1e-7  # Keras's epsilon
_KEEP_PROBABILITIES = {
    *("Identity", "Cast", "Reshape", "Squeeze", "Pack"),
    *("Add", "AddV2", "AddN", "Mean", "Mul", "RealDiv"),
}
_MOST_BATCHES = 32  # to measure batch norm on
_MOST_FEATURES = 8192  # for each image. More could take far more memory than the images do


@dataclasses.dataclass(frozen=True)
class Call:
    """The result of calling a model on a batch."""

    logits: tf.Tensor
    losses: list[tf.Tensor]  # add these to the loss
    updates: list[tf.Operation]  # run these with each step, as batch norm and dropout need
    features: tf.Tensor  # the output of the frozen layers in front, or else the images


class GraphModel:
    """A builder's model in a graph of its own. Call it within `model.graph.as_default()`.

    `builder` has `build_model(network)`, which returns a Keras model, or
    `build(images, network, training)`, which returns logits. `network` is a dataclass with
    `image_shape` and `classes`. Every call shares the same weights, and the same seed gives the
    same initial ones.
    """

    def __init__(self, builder: Any, network: Any, seed: int = 0) -> None:
        self.graph = tf.Graph()
        self.graph.seed = seed
        random.seed(seed)  # Keras 3 draws its seeds here,
        np.random.seed(seed)  # and Keras 2 here
        self.fields_read = {"image_shape", "classes"}  # of `network`, by the builder
        self._classes = network.classes
        self._updated: set[tf.Operation] = set()  # the variables that a call assigns to

        network = _watched(network, self.fields_read)
        self._model: _RawOps | _Keras2 | _Keras3
        if not hasattr(builder, "build_model"):
            self._model = _RawOps(builder, network)
        elif hasattr(tf.keras, "StatelessScope"):
            self._model = _Keras3(builder, network)
        else:
            self._model = _Keras2(builder, network, self.graph)

    def __call__(self, images: tf.Tensor, training: bool) -> Call:
        first = len(self.graph.get_operations())
        output, losses, updates = self._model.call(images, training)
        ops = self.graph.get_operations()[first:]
        initialisers = {variable.initializer for variable in tf.global_variables()}
        assignments = [op for op in ops if op.type.startswith("Assign") and op not in initialisers]
        self._updated.update(op.inputs[0].op for op in assignments)
        logits = _logits_of(output, self._classes)
        losses = [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses]
        return Call(logits, losses, updates, self._features(images, logits, ops))

    @property
    def weights(self) -> dict[str, tf.Variable]:
        """The weights by `layer/weight`, which is their key in a checkpoint."""
        weights: dict[str, tf.Variable] = {}
        for variable in self._model.weights:
            key = "/".join(variable.op.name.split("/")[-2:])
            weights[f"{key}_{len(weights)}" if key in weights else key] = variable
        return weights

    @property
    def trainable(self) -> list[tf.Variable]:
        """The weights to train. Each has its `constraint`, or None."""
        return self._model.trainable()

    def initialise(self, session: tf.Session, weights: Mapping[str, Any] | None = None) -> None:
        """Gives every variable its initial value, or else loads trained `weights` by key."""
        if weights is None:
            variables = self._variables()
            _assign(session, variables, self._model.initial_values)
            return
        own = self.weights
        shapes = {key: tuple(own[key].shape.as_list()) for key in own}
        given = {key: np.shape(weights[key]) for key in weights}
        changed = sorted(key for key in {*own, *given} if shapes.get(key) != given.get(key))
        if changed:
            raise InputError(
                f"The checkpoint does not fit the builder as it is now: {', '.join(changed[:9])}.\n"
                "Undo the edit to the builder, or train again."
            )
        _assign(session, list(own.values()), {own[key].name: weights[key] for key in own})

    def read_state(self, session: tf.Session) -> dict[str, np.ndarray]:
        """Returns every variable that training changes, the optimiser's included."""
        return dict(session.run({variable.op.name: variable for variable in self._state()}))

    def load_state(self, session: tf.Session, state: Sequence[np.ndarray]) -> None:
        """Loads the values from `read_state` by their order, as each Keras has its own names."""
        variables = self._variables() if len(state) > len(self._state()) else self._state()
        # Formats 1 and 2 had dropout's seeds among the weights.
        variables.sort(key=lambda variable: variable.dtype.base_dtype.is_floating)
        values = sorted(state, key=lambda value: value.dtype.kind == "f")
        if [each.shape.as_list() for each in variables] != [list(each.shape) for each in values]:
            raise InputError(
                "The interrupted run's variables do not fit this builder and TensorFlow.\n"
                "To start again, use another --seed or --output_dir."
            )
        _assign(session, variables, {key.name: value for key, value in zip(variables, values)})

    def measure_batch_norm(
        self, session: tf.Session, call: Call, source: tf.Tensor, rows: np.ndarray
    ) -> None:
        """Sets batch norm's statistics to their mean over some of the `rows` for `source`.

        A moving average lags behind the weights, and at Keras's momentum of 0.99 it needs hundreds
        of steps to forget its initial value.
        """
        moving = [each for key, each in self.weights.items() if "moving_" in key.split("/")[-1]]
        moving = [each for each in moving if each.op in self._updated]
        if not moving:
            return

        def after_update(start: float, batch: np.ndarray) -> list[np.ndarray]:
            starts = {each.name: np.full(each.shape.as_list(), start) for each in moving}
            _assign(session, moving, starts)
            session.run(call.updates, {source: as_input(rows[batch])})
            return [np.array(value, np.float64) for value in session.run(moving)]

        # An update gives momentum * start + (1 - momentum) * the batch's statistic.
        size = int(source.shape[0])
        count = min(-(-len(rows) // size), _MOST_BATCHES)
        batches = np.resize(np.random.RandomState(0).permutation(len(rows)), (count, size))
        from_zero = zip(*[after_update(0, batch) for batch in batches])
        values = {}
        for variable, parts, large in zip(moving, from_zero, after_update(_LARGE, batches[0])):
            momentum = np.mean(large - parts[0]) / _LARGE
            values[variable.name] = np.mean(parts, axis=0) / max(1 - momentum, 1e-6)
        _assign(session, moving, values)

    def _variables(self) -> list[tf.Variable]:
        return list(self.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES))

    def _frozen(self) -> set[tf.Operation]:
        trainable = {variable.op for variable in self.trainable}
        return {variable.op for variable in self._model.weights} - trainable - self._updated

    def _state(self) -> list[tf.Variable]:
        frozen = self._frozen()
        return [variable for variable in self._variables() if variable.op not in frozen]

    def _features(self, images: tf.Tensor, logits: tf.Tensor, ops: list[tf.Operation]) -> tf.Tensor:
        """Finds the one tensor through which frozen layers reach the layers that change."""
        if not self._frozen():
            return images
        fixed, changing = {images.op}, {each.op for each in self._state()}
        ends: set[str] = set()
        for op in ops:  # in the order of their making, so each follows its inputs
            sources = {tensor.op for tensor in op.inputs}
            if sources & changing or "Random" in op.type or op is logits.op:
                changing.add(op)
                ends.update(tensor.name for tensor in op.inputs if tensor.op in fixed)
            elif sources & fixed:
                fixed.add(op)
        end = self.graph.get_tensor_by_name(ends.pop()) if len(ends) == 1 else images
        is_small = (end.shape[1:].num_elements() or np.inf) <= _MOST_FEATURES
        has_rows = end.shape[:1].is_compatible_with(images.shape[:1])
        return end if is_small and has_rows and end.dtype == tf.float32 else images


class _RawOps:
    """Its losses and updates are those in TensorFlow's collections."""

    def __init__(self, builder: Any, network: Any) -> None:
        if not hasattr(builder, "build"):
            raise InputError(
                "The builder needs a function build_model(network), which returns a Keras model, "
                "or build(images, network, training), which returns logits."
            )
        self._build, self._network, self._calls = builder.build, network, 0
        self.weights: list[tf.Variable] = []
        self.initial_values: dict[str, np.ndarray] = {}

    def trainable(self) -> list[tf.Variable]:
        return [variable for variable in self.weights if variable.trainable]

    def call(self, images: tf.Tensor, training: bool) -> _Result:
        earlier = iter(list(self.weights))

        def create_once(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
            if not self._calls:
                _refuse_keras_layers()
                self.weights.append(create(**options))
                return self.weights[-1]
            variable = next(earlier, None)
            if variable is None:
                raise InputError("`build` must make the same variables whatever `training` is.")
            return variable

        keys = tf.GraphKeys.LOSSES, tf.GraphKeys.REGULARIZATION_LOSSES, tf.GraphKeys.UPDATE_OPS
        for key in keys:
            images.graph.clear_collection(key)
        scope = f"call_{self._calls}" if self._calls else ""  # tf.get_variable wants new names
        with tf.variable_scope(scope), tf.variable_creator_scope(create_once):
            output = self._build(images, self._network, training)
        self._calls += 1
        losses, penalties, updates = map(tf.get_collection, keys)
        return output, losses + penalties, updates


class _Keras2:
    """Keras 2 builds straight into a graph, and keeps its weights in a session."""

    def __init__(self, builder: Any, network: Any, graph: tf.Graph) -> None:
        with graph.as_default(), open_session(graph, optimise=False):
            tf.keras.backend.set_learning_phase(0)  # or it builds a switch, which is control flow
            self._model = _built_model(builder, network)
            values = self._model.get_weights()
            order = {variable.name: index for index, variable in enumerate(tf.global_variables())}
        self.initial_values = dict(zip((each.name for each in self._model.weights), values))
        weights = {each.name: each for each in self._model.weights}
        self.weights = [weights[name] for name in order if name in weights]

    def trainable(self) -> list[tf.Variable]:
        names = {variable.name for variable in self._model.trainable_weights}
        return [variable for variable in self.weights if variable.name in names]

    def call(self, images: tf.Tensor, training: bool) -> _Result:
        # The model also lists the losses and updates of earlier calls, on inputs that nobody feeds.
        earlier = set(images.graph.get_operations())

        def new(items: list[Any]) -> list[Any]:
            return [each for each in items if getattr(each, "op", each) not in earlier]

        output = self._model(images, training=training)
        return output, new(self._model.losses), new(self._model.updates)


class _Keras3:
    """Keras 3 builds eagerly. Its call is traced as a function of our own copies of its weights."""

    def __init__(self, builder: Any, network: Any) -> None:
        tf.keras.backend.clear_session(free_memory=False)  # so that unnamed layers count from 0
        self._model = _built_model(builder, network)
        self._trace = tf.function(self._stateless_call, autograph=False).get_concrete_function
        self._values = {id(each): each.numpy() for each in self._model.variables}
        self._copies: dict[int, tf.Variable] = {}
        self._sources: list[Any] = []
        self.weights: list[tf.Variable] = []
        self.initial_values: dict[str, np.ndarray] = {}

    def trainable(self) -> list[tf.Variable]:
        return [self._copies[id(each)] for each in self._model.trainable_weights]

    def call(self, images: tf.Tensor, training: bool) -> _Result:
        # Only training needs the other variables, which are the seeds of random layers.
        self._sources = self._model.variables if training else self._model.weights
        variables = list(map(self._copy_of, self._sources))
        self.weights = list(map(self._copy_of, self._model.weights))
        inputs = [images, *(variable.read_value() for variable in variables)]
        traced = self._trace([tf.TensorSpec(each.shape, each.dtype) for each in inputs], training)
        output, losses, new_values = _inlined(traced, inputs)
        updates = [variables[i].assign(new_values[i], read_value=False) for i in new_values]
        return output, losses, updates

    def _copy_of(self, source: Any) -> tf.Variable:
        if id(source) not in self._copies:
            self._copies[id(source)] = copy = tf.Variable(
                tf.zeros(source.shape, source.dtype),  # the values would swell every saved graph
                name="/".join(source.path.split("/")[-2:]),
                trainable=source.trainable,
                constraint=source.constraint,
                use_resource=True,
            )
            self.initial_values[copy.name] = self._values[id(source)]
        return self._copies[id(source)]

    def _stateless_call(self, inputs: list[tf.Tensor], training: bool) -> _Result:
        images, *values = inputs
        with tf.keras.StatelessScope(list(zip(self._sources, values)), True) as scope:
            output = self._model(images, training=training)
            losses = list(self._model.losses) if training else []
        after = enumerate(map(scope.get_current_value, self._sources))
        return output, losses, {index: new for index, new in after if new is not values[index]}


def as_input(rows: np.ndarray) -> np.ndarray:
    """Scales uint8 images as the reference's input wants them. Features stay as they are."""
    return to_float(rows) if rows.dtype == np.uint8 else rows


def _built_model(builder: Any, network: Any) -> Any:
    model = builder.build_model(network)
    if not isinstance(model, tf.keras.Model):
        raise InputError(f"build_model must return a tf.keras.Model, not {type(model).__name__}.")
    if not model.built:
        model(tf.zeros([1, *network.image_shape]))
    shape: Any = model.inputs[0].shape[1:] if getattr(model, "inputs", None) else None
    if not tf.TensorShape(shape).is_compatible_with(network.image_shape):
        raise InputError(
            f"The model takes images of shape {tuple(shape)}, but the data's is "
            f"{network.image_shape}. Start it with keras.Input(network.image_shape)."
        )
    return model


def _inlined(traced: Any, inputs: list[tf.Tensor]) -> Any:
    """Copies a traced function's ops into the default graph, and returns its results.

    A plain call would add a function, and fails if the model holds an eager tensor.
    """
    ends = [tensor.op.name for tensor in traced.outputs]
    whole = tf.graph_util.extract_sub_graph(traced.graph.as_graph_def(), ends)
    values = [*inputs, *(tf.constant(np.asarray(each)) for each in traced.captured_inputs)]
    used = {f"{node.name}:0" for node in whole.node}
    sources = {each.name: value for each, value in zip(traced.inputs, values) if each.name in used}
    nodes = [node for node in whole.node if f"{node.name}:0" not in sources]
    body = tf.GraphDef(node=nodes, library=whole.library, versions=whole.versions)
    results = tf.import_graph_def(body, sources, [each.name for each in traced.outputs], name="")
    return tf.nest.pack_sequence_as(traced.structured_outputs, results)


def _logits_of(result: Any, classes: int) -> tf.Tensor:
    """Takes off a closing softmax, or else the logarithm of probabilities, as Keras's loss does."""
    output, *others = tf.nest.flatten(result)
    shape = None if others else getattr(output, "shape", None)
    if shape is None or shape.rank != 2 or shape.as_list()[1] != classes:
        raise InputError(
            f"The model returns {f'the shape {shape}' if shape is not None else 'no single tensor'}"
            f", but the data has {classes} classes. End it in a layer of `network.classes` units."
        )
    last = output.op
    while last.type in ("Identity", "Cast"):
        last = last.inputs[0].op
    if last.type == "Sigmoid":
        raise InputError("The model ends in a sigmoid. End it in a softmax, or in no activation.")
    logits = tf.cast(last.inputs[0] if last.type == "Softmax" else output, tf.float32)
    if last.type != "Softmax" and _origins(last) == {"Softmax"}:  # such as a mean of several
        return tf.log(tf.maximum(logits, _LEAST_PROBABILITY))
    return logits


def _origins(last: tf.Operation) -> set[str]:
    """Returns the types of the ops whose results `last` only averages or reshapes."""
    ops, kinds = [last], set()
    for op in ops:  # which grows as we go
        if op.type in _KEEP_PROBABILITIES:
            sources = op.inputs[:1] if op.type in ("Reshape", "Mean") else op.inputs
            ops += {tensor.op for tensor in sources}.difference(ops)
        else:
            kinds.add(op.type)
    return kinds - {"Const"}


def _refuse_keras_layers() -> None:
    """Raises if a Keras layer is making a variable. tf.layers, which fill the collections, may."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        kind = type(frame.f_locals.get("self"))
        if hasattr(kind, "add_weight") and not hasattr(kind, "scope_name"):
            raise InputError(
                "`build` makes Keras layers, whose losses and updates only their model knows.\n"
                "Rename it to `build_model(network)`, and return the model without calling it."
            )


def _watched(network: Any, names: set[str]) -> Any:
    """Returns a copy of a dataclass that adds the name of each field that is read to `names`."""

    def note(self: Any, name: str) -> Any:
        names.add(name)
        return object.__getattribute__(self, name)

    kind = type(type(network).__name__, (type(network),), {"__getattribute__": note})
    return kind(**vars(network))


def _assign(session: tf.Session, variables: list[tf.Variable], values: Mapping[str, Any]) -> None:
    """Runs the initialisers, with `values` by name in place of their own. That adds no op."""
    given = [variable for variable in variables if variable.name in values]
    feed = {variable.initializer.inputs[1]: values[variable.name] for variable in given}
    session.run([variable.initializer for variable in variables], feed)
