"""Puts a watcher around TensorFlow's sessions. Every style of script ends in one of these methods.

Ours are the outermost wrappers, so the adapter's own see our config and our run options.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.eager import context, imperative_grad
from tensorflow.python.framework.ops import executing_eagerly_outside_functions

from ascend_mnist.npu.calls import Call
from ascend_mnist.npu.known_calls import look_up
from ascend_mnist.npu.patching import Method, replace, replace_in_sessions
from ascend_mnist.npu.proof import with_tracing
from ascend_mnist.npu.session import config_for
from ascend_mnist.npu.watched_call import WatchedCall
from ascend_mnist.npu.watcher import Watcher


class SessionHooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._running: dict[int, WatchedCall] = {}  # by thread: a call whose batches we fetch
        self._fetches_batches = False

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
            replace_in_sessions(name, hook)
        replace(imperative_grad, "imperative_grad", self._tape_gradient)

    def _open(
        self, method: Method, session: Any, target: Any = "", graph: Any = None, config: Any = None
    ) -> None:
        if config is None:
            config = context.context().config  # TensorFlow's default, with tf.config's settings
        if isinstance(config, tf.ConfigProto):  # TensorFlow refuses anything else
            config = config_for(self._watcher.device, training=True, own=config)
        method(session, target, graph, config=config)
        self._watcher.session_opened(session)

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
        watched, fed = look_up(self._watcher, session, fetches, feed_dict)
        if watched is None:
            return method(session, fetches, feed_dict, options=options, run_metadata=run_metadata)
        watched.begin()
        if watched.needs_proof:
            tracing = with_tracing(options)
            traced = functools.partial(method, session, fetches, feed_dict, options=tracing)
            result = watched.prove(traced, options, run_metadata)
        elif watched.batches:
            if not self._fetches_batches:  # only now, as one more hook slows every call
                self._fetches_batches = True
                replace_in_sessions("_call_tf_sessionrun", self._fetch_batches)
            self._running[threading.get_ident()] = watched
            try:
                result = method(
                    session, fetches, feed_dict, options=options, run_metadata=run_metadata
                )
            finally:
                self._running.pop(threading.get_ident(), None)
        else:
            result = method(session, fetches, feed_dict, options=options, run_metadata=run_metadata)
        watched.end(fed)
        return result

    def _fetch_batches(
        self, method: Method, session: Any, options: Any, feeds: Any, fetches: Any, *rest: Any
    ) -> Any:
        """Below `run`, whose Python would take 20 microseconds for each extra fetch."""
        watched = self._running.pop(threading.get_ident(), None)
        if watched is None:
            return method(session, options, feeds, fetches, *rest)
        extra = [batch._as_tf_output() for batch in watched.batches]
        return watched.without_batches(method(session, options, feeds, fetches + extra, *rest))

    def _partial_run(
        self, method: Method, session: Any, handle: Any, fetches: Any, feed_dict: Any = None
    ) -> Any:
        watched, fed = look_up(self._watcher, session, fetches, feed_dict)
        if watched is None:
            return method(session, handle, fetches, feed_dict)
        watched.begin()
        if watched.call.is_training_step:
            self._watcher.cannot_prove(watched.call)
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
        watched = look_up(self._watcher, session, fetches, None)[0] if feed_list is None else None
        if watched is None:
            return plain  # with feeds, it calls `run`

        def call(*args: Any, **kwargs: Any) -> Any:
            if watched.needs_proof or watched.batches:
                return session.run(fetches, None, *args, **kwargs)
            watched.begin()
            result = plain(*args, **kwargs)
            watched.end()
            return result

        return call

    def _make_keras_callable(self, method: Method, session: Any, callable_options: Any) -> Method:
        fetches = [*callable_options.fetch, *callable_options.target]
        connections = {c.to_tensor: c.from_tensor for c in callable_options.tensor_connection}
        call = Call(session.graph, fetches, callable_options.feed, connections)
        watched = WatchedCall(self._watcher, call)
        options = type(callable_options)()
        options.CopyFrom(callable_options)
        options.fetch.extend(batch.name for batch in watched.batches)
        plain = method(session, options)

        def run_traced(fed: Any, run_metadata: tf.RunMetadata) -> Any:
            # A callable's options are fixed, so the first step needs a callable of its own.
            options.run_options.CopyFrom(with_tracing(callable_options.run_options))
            return method(session, options)(*fed, run_metadata=run_metadata)

        def run(*fed: Any, run_metadata: Any = None) -> Any:
            watched.begin()
            if watched.needs_proof:
                traced = functools.partial(run_traced, fed)
                results = watched.prove(traced, callable_options.run_options, run_metadata)
            else:
                results = plain(*fed, run_metadata=run_metadata)
            watched.end(fed)
            return watched.without_batches(results)

        return run

    def _tape_gradient(self, method: Method, *args: Any, **kwargs: Any) -> Any:
        self._watcher.has_used_tape = True
        # Inside a tf.function, the second test stays true after eager execution is turned off.
        is_eager_by_default = context.default_execution_mode == context.EAGER_MODE
        if is_eager_by_default and executing_eagerly_outside_functions():
            self._watcher.trains_eagerly()
        return method(*args, **kwargs)
