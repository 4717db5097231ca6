"""Keeps the Python warnings of TensorFlow and Keras out of a program that calls the API."""

from __future__ import annotations

import contextlib
import logging
import warnings
from typing import Iterator


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides warnings, which advise whoever builds a model. Afterwards each setting is as it was."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("tensorflow", "absl")):
            logger.addFilter(is_error)
            stack.callback(logger.removeFilter, is_error)
        yield
