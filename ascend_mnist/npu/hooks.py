"""Puts a watcher around TensorFlow's sessions. Every style of script ends in one of these methods.

Ours are the outermost wrappers, so the adapter's own see our config and our run options. A call is
analysed once, when it is first seen. The code that runs in every step is kept brief.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, Iterable, Iterator, Sequence

import tensorflow.compat.v1 as tf
from tensorflow.python.eager import context, def_function, imperative_grad
from tensorflow.python.framework.ops import executing_eagerly_outside_functions

from ascend_mnist.npu import ranks
from ascend_mnist.npu.calls import Call, graph_elements
from ascend_mnist.npu.sharing import SharedCall, SharedSession, shared_session
from ascend_mnist.npu.watcher import Watcher, count
from ascend_mnist.runtime.proof import offload_problem, with_tracing
from ascend_mnist.runtime.session import ToolkitSession, config_for

# Each hook takes the method that it replaces, and then that method's own arguments.
Method = Callable[..., Any]

_SparseTensor = tf.SparseTensor  # looking it up in tf is slow


class _WatchedCall:
    """One set of fetches and feeds, in one session."""

    def __init__(self, watcher: Watcher, call: Call, config: Any, session: SharedSession) -> None:
        self.call = call
        self.needs_proof = watcher.needs_proof(call)
        self._watcher = watcher
        self._after_run = watcher.new_call(call, config)
        self._session = session
        is_rehearsal = watcher.device.adapter is None
        self._shared = SharedCall(call, is_rehearsal) if ranks.size() > 1 else None

    def begin(self) -> None:
        _begin(self._watcher, self.call.is_training_step)
        if self._shared is not None:
            problem = self._session.begin(self._shared)
            if problem is not None:
                self._watcher.ranks_would_differ(problem)

    def end(self, fed: Sequence[Any] = ()) -> None:
        """Follows only a call that succeeded, as the end of a dataset is not a step."""
        if self._after_run is not None:
            self._after_run(fed)
        watcher = self._watcher
        watcher.has_run_session = True
        if self.call.is_training_step:
            with watcher.lock:
                watcher.steps += 1

    def prove(
        self,
        run_traced: Method,
        own_options: tf.RunOptions | None,
        own_metadata: tf.RunMetadata | None,
    ) -> Any:
        """Runs the step with a trace. The script gets only the metadata that it asked for."""
        trace = tf.RunMetadata()
        result = run_traced(run_metadata=trace)
        self._watcher.prove(self.call, offload_problem(trace.partition_graphs))
        self.needs_proof = False
        if own_metadata is not None:
            own_metadata.CopyFrom(trace)
            if own_options is None or not own_options.output_partition_graphs:
                own_metadata.ClearField("partition_graphs")
        return result


def _begin(watcher: Watcher, is_training_step: bool) -> None:
    if watcher.is_stopped:
        watcher.stop(watcher.exit_status)
    if is_training_step and watcher.step_limit and watcher.steps >= watcher.step_limit:
        watcher.stop(0, f"Stopping after {count(watcher.steps, 'training step')}, as asked.")


class SessionHooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def install(self) -> None:
        hooks: dict[str, Method] = {
            "__init__": self._open,
            "close": self._close,
            "__del__": self._drop,
            "run": self._run,
            "partial_run": self._partial_run,
            "make_callable": self._make_callable,
            "_make_callable_from_options": self._make_keras_callable,
        }
        for name, hook in hooks.items():
            # Given its own copy of the plain method, our subclass does not inherit the hook.
            setattr(ToolkitSession, name, getattr(ToolkitSession, name))
            _replace(tf.Session, name, hook)
            _replace(tf.InteractiveSession, name, hook)
        _replace(tf.Session, "__exit__", self._exit)
        _replace(imperative_grad, "imperative_grad", self._tape_gradient)
        if self._watcher.device.adapter is None:
            _replace(def_function.Function, "__call__", self._call_function)

    def _open(
        self, method: Method, session: Any, target: Any = "", graph: Any = None, config: Any = None
    ) -> None:
        if config is None:
            config = context.context().config  # TensorFlow's default, with tf.config's settings
        if isinstance(config, tf.ConfigProto):  # TensorFlow refuses anything else
            config = config_for(self._watcher.device, training=True, own=config)
        method(session, target, graph, config=config)
        self._watcher.session_opened(session)

    def _exit(self, method: Method, session: Any, kind: Any, error: Any, trace: Any) -> Any:
        """Notes a failure here, since an exit handler cannot learn the status of sys.exit."""
        is_end_of_data = isinstance(error, (tf.errors.OutOfRangeError, StopIteration))
        is_success = error is None or (isinstance(error, SystemExit) and not error.code)
        if not is_end_of_data and not is_success:
            self._watcher.session_failed(session)
        return method(session, kind, error, trace)

    def _close(self, method: Method, session: Any) -> None:
        self._watcher.session_closed(session)
        method(session)

    def _drop(self, method: Method, session: Any) -> None:
        try:  # noqa: SIM105, as Python may be exiting, and may have cleared contextlib
            self._watcher.session_dropped(session)
        except Exception:  # as TensorFlow does: the session may never have opened
            pass
        method(session)

    def _run(
        self,
        method: Method,
        session: Any,
        fetches: Any,
        feed_dict: Any = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        # The options go by keyword, as in TensorFlow: an adapter may look only there.
        watched, fed = self._look_up(session, fetches, feed_dict)
        if watched is None:
            return method(session, fetches, feed_dict, options=options, run_metadata=run_metadata)
        watched.begin()
        if watched.needs_proof:
            tracing = with_tracing(options)
            traced = functools.partial(method, session, fetches, feed_dict, options=tracing)
            result = watched.prove(traced, options, run_metadata)
        else:
            result = method(session, fetches, feed_dict, options=options, run_metadata=run_metadata)
        watched.end(fed)
        return result

    def _partial_run(
        self, method: Method, session: Any, handle: Any, fetches: Any, feed_dict: Any = None
    ) -> Any:
        watched, fed = self._look_up(session, fetches, feed_dict)
        if watched is None:
            return method(session, handle, fetches, feed_dict)
        watched.begin()
        if watched.call.is_training_step:
            self._watcher.step_in_partial_run(watched.call)
        result = method(session, handle, fetches, feed_dict)
        watched.end(fed)
        return result

    def _make_callable(
        self,
        method: Method,
        session: Any,
        fetches: Any,
        feed_list: Any = None,
        accept_options: bool = False,
    ) -> Method:
        plain: Method = method(session, fetches, feed_list, accept_options)
        watched = self._look_up(session, fetches, None)[0] if feed_list is None else None
        if watched is None:
            return plain  # with feeds, it calls `run`

        def call(*args: Any, **kwargs: Any) -> Any:
            if watched.needs_proof:
                return session.run(fetches, None, *args, **kwargs)
            watched.begin()
            result = plain(*args, **kwargs)
            watched.end()
            return result

        return call

    def _make_keras_callable(self, method: Method, session: Any, options: Any) -> Method:
        connections = {each.to_tensor: each.from_tensor for each in options.tensor_connection}
        fetches = [*options.fetch, *options.target]
        watched = self._watch(session, Call(session.graph, fetches, options.feed, connections))
        plain = method(session, options)

        def run_traced(fed: Any, run_metadata: tf.RunMetadata) -> Any:
            # A callable's options are fixed, so the first step needs a callable of its own.
            tracing = type(options)()
            tracing.CopyFrom(options)
            tracing.run_options.CopyFrom(with_tracing(options.run_options))
            return method(session, tracing)(*fed, run_metadata=run_metadata)

        def run(*fed: Any, run_metadata: Any = None) -> Any:
            watched.begin()
            if watched.needs_proof:
                traced = functools.partial(run_traced, fed)
                results = watched.prove(traced, options.run_options, run_metadata)
            else:
                results = plain(*fed, run_metadata=run_metadata)
            watched.end(fed)
            return results

        return run

    def _tape_gradient(self, method: Method, *args: Any, **kwargs: Any) -> Any:
        watcher = self._watcher
        watcher.has_used_tape = True
        # Inside a tf.function, the second test stays true after eager execution is turned off.
        is_eager_by_default = context.default_execution_mode == context.EAGER_MODE
        if is_eager_by_default and executing_eagerly_outside_functions():
            watcher.trains_eagerly()
            if _is_native_mode():  # and so not in a tf.function, whose calls are counted below
                _begin(watcher, is_training_step=True)
                watcher.steps += 1
        return method(*args, **kwargs)

    def _call_function(self, __method: Method, __function: Any, *args: Any, **kwargs: Any) -> Any:
        """Watches a tf.function, which after npu_device.open() is a graph for the card."""
        method, function = __method, __function  # the script's own keywords may have these names
        if not _is_native_mode():
            return method(function, *args, **kwargs)
        watched = vars(function).get("_watched_call")
        if watched is not None:
            watched.begin()
        result = method(function, *args, **kwargs)
        if watched is None:  # only now, as tracing it ahead of its first call could change it
            graph = function.get_concrete_function(*args, **kwargs).graph
            call = Call(graph, graph.get_operations(), [])
            watched = _WatchedCall(self._watcher, call, None, SharedSession())
            function._watched_call = watched
            watched.begin()
        watched.end()
        return result

    def _watch(self, session: Any, call: Call) -> _WatchedCall:
        return _WatchedCall(self._watcher, call, session._config, shared_session(session))

    def _look_up(
        self, session: Any, fetches: Any, feed_dict: Any
    ) -> tuple[_WatchedCall | None, Sequence[Any]]:
        """Returns the call and the fed values, or None if TensorFlow will refuse them."""
        # Kept in the session, to be freed with it, and by ids: a tensor's hash is slow, or refused.
        known = session.__dict__.setdefault("_watched_calls", {})
        fetched = fetches if isinstance(fetches, (list, tuple)) else (fetches,)
        feeds = feed_dict or {}
        try:
            found = known.get((*map(id, fetched), None, *map(id, feeds)))  # most are flat already
            if found:
                return found[0], [*feeds.values()]
            fetched, pairs = _flat_fetches(fetched), list(_flat_feeds(feeds.items()))
            keys, fed = [key for key, _ in pairs], [value for _, value in pairs]
            ids = (*map(id, fetched), None, *map(id, keys))
            if ids in known:
                return known[ids][0], fed
            elements = graph_elements(session.graph, fetches)
            tensors = [session.graph.as_graph_element(key) for key in keys]
        except (AttributeError, KeyError, TypeError, ValueError):
            return None, ()
        watched = self._watch(session, Call(session.graph, elements, tensors))
        known[ids] = watched, fetched, keys  # an id holds only while its object lives
        return watched, fed


def _is_native_mode() -> bool:
    return "npu_device" in sys.modules and tf.executing_eagerly()


def _flat_fetches(fetches: Iterable[Any]) -> list[Any]:
    flat = []
    for fetch in fetches:
        if isinstance(fetch, (list, tuple)):
            flat += _flat_fetches(fetch)
        elif isinstance(fetch, dict):
            flat += _flat_fetches(fetch.values())
        else:
            flat.append(_interned(fetch))
    return flat


def _flat_feeds(pairs: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Yields one tensor at a time, as a key can hold several."""
    for key, value in pairs:
        if isinstance(key, tuple):
            yield from _flat_feeds(zip(key, value))
        elif type(key) is _SparseTensor:
            yield from zip((key.indices, key.values, key.dense_shape), value)
        else:
            yield _interned(key), value


def _interned(part: Any) -> Any:
    """Gives equal names equal ids."""
    return sys.intern(part) if type(part) is str else part


def _replace(owner: Any, name: str, hook: Method) -> None:
    """Replaces a method with a hook, and keeps whatever else has wrapped it."""
    own_method = vars(owner).get(name)

    @functools.wraps(getattr(owner, name))  # the adapter finds `config` by the signature
    def replacement(*args: Any, **kwargs: Any) -> Any:
        # An inherited method is looked up late, as a profiler may replace it after us.
        return hook(own_method or getattr(owner.__base__, name), *args, **kwargs)

    setattr(owner, name, replacement)
