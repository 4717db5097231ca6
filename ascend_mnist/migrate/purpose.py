"""Weighs the evidence on what a dataset's batches are for."""

from __future__ import annotations

import ast
import re

from ascend_mnist.migrate.dataset_flow import Flow
from ascend_mnist.migrate.script import Script, arguments, called_name, keyword_value, literal
from ascend_mnist.migrate.uses import Place, Uses

_TRAINING_WORD = re.compile(r"train\w*")
_EVALUATION_WORD = re.compile(r"(eval|test|valid|predict|infer)\w*|(val|dev)(set|data|ds)?")


class Purpose:
    def __init__(self, script: Script, call: ast.Call, before: list[Place], uses: Uses) -> None:
        """`before` is what the dataset goes through before this call batches it."""
        switches, around = _training_switches(script, call, uses), set(script.ancestors(call))
        self._switch = next((switches[s] for s in switches if around.intersection(s.body)), None)
        self._is_also_for_other_modes = bool(switches) and not self._switch
        self._is_only_for_other_modes = any(around.intersection(s.orelse) for s in switches)
        self._flow = Flow(uses, self._switch)
        self._flow.follow(script, call)
        self._places = _always_run(before + self._flow.places, around)
        self.are_all_full = _is_endless(_always_run(before, around)) and not self._flow.is_shared
        names = self._flow.names | {node.id for _, node in before if isinstance(node, ast.Name)}
        words = [w.lower() for name in names for w in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
        self._named_training = bool(self._switch) or any(map(_TRAINING_WORD.fullmatch, words))
        self._named_evaluation = any(map(_EVALUATION_WORD.fullmatch, words))

    def is_evaluation(self) -> bool:
        ends = self._flow.ends
        is_named = self._named_evaluation and not self._named_training and "training" not in ends
        return ends == {"evaluation"} or is_named or self._is_only_for_other_modes

    def is_surely_training(self) -> bool:
        """And the training does not depend on the last batch."""
        ends = self._flow.ends
        if self._is_also_for_other_modes:
            return False
        if ends == {"training"}:  # with steps_per_epoch, fit could run out of batches
            fits = _calls(self._places, "fit", "fit_generator")
            counts_steps = any(keyword_value(fit, "steps_per_epoch") for fit in fits)
            return _is_endless(self._places) or not counts_steps
        if ends & {"evaluation", "unknown"} or self._named_evaluation:
            return False
        return self._only_trains_in_a_session() if ends else self._named_training

    def _only_trains_in_a_session(self) -> bool:
        flow, places = self._flow, self._places
        scripts = {script for script, _ in places}
        ends = ("OutOfRangeError", "should_stop")
        waits_for_the_end = any(end in script.attributes for script in scripts for end in ends)
        if len(flow.restarts) > 1 or not (waits_for_the_end or _is_endless(places)):
            return False  # a second pass may score the data, and a counted loop may run out
        if self.are_all_full and flow.is_optimised:
            return True
        is_shuffled = bool(_calls(places, "shuffle", "shuffle_and_repeat"))
        if self._named_training:
            return is_shuffled or flow.is_optimised
        is_fed = any(isinstance(use, ast.Call) and len(arguments(use)) > 1 for use in flow.restarts)
        return is_shuffled and flow.is_optimised and not flow.is_shared and not is_fed


def _calls(places: list[Place], *names: str) -> list[ast.Call]:
    return [node for _, node in places if isinstance(node, ast.Call) and called_name(node) in names]


def _is_endless(places: list[Place]) -> bool:
    repeats = _calls(places, "repeat")
    counts = (next(iter(call.args), keyword_value(call, "count")) for call in repeats)
    return not _calls(places, "take") and any(literal(count) in (None, -1) for count in counts)


def _always_run(places: list[Place], around: set[ast.AST]) -> list[Place]:
    """Without a shuffle or a repeat in an `if` that is not also around the batching."""
    return [
        (script, node)
        for script, node in places
        if called_name(node) not in ("shuffle", "repeat")
        or all(each in around for each in script.ancestors(node) if isinstance(each, ast.If))
    ]


def _training_switches(script: Script, call: ast.Call, uses: Uses) -> dict[ast.If, ast.arg]:
    """Each `if is_training:` or `if mode == TRAIN:` in the call's function, and its parameter."""
    function = script.scope[call]
    switches = {}
    for node in ast.walk(function) if function is not script.tree else ():
        if isinstance(node, ast.If):
            name = _asks_for_training(node.test)
            values = uses.names.values(script, name) if name else []
            if len(values) == 1 and isinstance(values[0], ast.arg):
                switches[node] = values[0]
    return switches


def _asks_for_training(test: ast.expr) -> ast.Name | None:
    if isinstance(test, ast.Name) and re.fullmatch("(is_?)?train(ing)?", test.id, re.IGNORECASE):
        return test
    if isinstance(test, ast.Compare) and isinstance(test.left, ast.Name):
        wanted = test.comparators[0]
        is_training = getattr(wanted, "attr", "") == "TRAIN" or literal(wanted) == "train"
        return test.left if is_training and isinstance(test.ops[0], ast.Eq) else None
    return None
