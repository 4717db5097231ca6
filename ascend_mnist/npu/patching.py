"""Replaces a method of TensorFlow with a hook, and keeps whatever else has wrapped it."""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow.compat.v1 as tf

from ascend_mnist.npu.session import ToolkitSession

# Each hook takes the method that it replaces, and then that method's own arguments.
Method = Callable[..., Any]


def replace_in_sessions(name: str, hook: Method) -> None:
    # Given its own copy of the plain method, our subclass does not inherit the hook.
    setattr(ToolkitSession, name, getattr(ToolkitSession, name))
    for session_class in (tf.Session, tf.InteractiveSession):
        replace(session_class, name, hook)


def replace(owner: Any, name: str, hook: Method) -> None:
    own_method = vars(owner).get(name)

    @functools.wraps(getattr(owner, name))  # the adapter finds `config` by the signature
    def replacement(*args: Any, **kwargs: Any) -> Any:
        # An inherited method is looked up late, as a profiler may replace it after us.
        return hook(own_method or getattr(owner.__base__, name), *args, **kwargs)

    setattr(owner, name, replacement)
