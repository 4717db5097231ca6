"""Gives drop_remainder=True to a dataset that is surely for training, and reports the others."""

from __future__ import annotations

import ast
from typing import Iterator

from ascend_mnist.migrate.dataset_origin import trace_origin
from ascend_mnist.migrate.findings import DOUBTFUL, NOTE, Finding
from ascend_mnist.migrate.purpose import Purpose
from ascend_mnist.migrate.script import Script, arguments, called_name, keyword_value, literal
from ascend_mnist.migrate.uses import Uses

_PLACE_OF_DROP_REMAINDER = {"batch": 1, "padded_batch": 3, "map_and_batch": 3}
_REASON = "The last batch can be smaller than the others, which makes the NPU compile again."
_PAD = "pad the last batch, and leave the padding out of the score. Dropping it changes the score."


def fix_batch_sizes(script: Script, uses: Uses) -> Iterator[Finding]:
    for call in script.calls:
        method = called_name(call)
        if not _keeps_its_remainder(call):
            continue
        batching = script.parent[call] if method == "map_and_batch" else call  # inside an apply
        dataset = getattr(getattr(batching, "func", None), "value", None)
        is_dataset, before = trace_origin(uses, script, dataset) if dataset else (False, [])
        if not is_dataset and not any(called_name(n) in ("shuffle", "repeat") for _, n in before):
            continue

        purpose = Purpose(script, call, before, uses)
        brackets = script.brackets(call)
        line = brackets.line if brackets else call.lineno
        can_edit = is_dataset and _takes_one_more_keyword(call)
        if brackets and can_edit and purpose.is_surely_training():
            added = " drop_remainder=True," if brackets.ends_in_comma else ", drop_remainder=True"
            script.replace(brackets.end, brackets.end, added)
        elif purpose.are_all_full:
            continue
        elif purpose.is_evaluation():
            yield Finding(script.name, line, NOTE, method, _REASON, f"For one shape, {_PAD}")
        else:
            remedy = f"Pass drop_remainder=True when this is training data. If it is scored, {_PAD}"
            yield Finding(script.name, line, DOUBTFUL, method, _REASON, remedy)


def _keeps_its_remainder(call: ast.Call) -> bool:
    """False also where the author has chosen, and for batches of one."""
    position = _PLACE_OF_DROP_REMAINDER.get(called_name(call))
    if position is None or (position == 1 and list(map(literal, arguments(call))) == [1]):
        return False
    given = keyword_value(call, "drop_remainder") or next(iter(call.args[position:]), None)
    return given is None or literal(given) is False


def _takes_one_more_keyword(call: ast.Call) -> bool:
    return (
        len(call.args) <= _PLACE_OF_DROP_REMAINDER[called_name(call)]
        and ast.Starred not in map(type, call.args)
        and all(keyword.arg not in (None, "drop_remainder") for keyword in call.keywords)
    )
