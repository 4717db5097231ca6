"""Follows a dataset's batches forwards through a project, to all that consumes them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Tuple, Union

from ascend_mnist.migrate.script import Script, called_name, keyword_value, literal
from ascend_mnist.migrate.uses import MOST_PLACES, Place, Uses, given_to

_PASSES_BATCHES_ON = re.compile(
    "apply|cache|map|prefetch|repeat|shuffle|with_options|partial"
    "|make_(one_shot|initializable)_iterator"
)
_TRAINS = {"fit": "x", "fit_generator": "generator", "train": "input_fn", "TrainSpec": "input_fn"}
_EVALUATES = re.compile(r"(evaluate|predict)\w*|EvalSpec")
_OPTIMISES = ("minimize", "compute_gradients", "gradients", "optimize_loss", "create_train_op")

# What an expression holds. A number in their place means a tuple with the dataset at that index.
_DATASET = "the dataset, its iterator, or a function that returns one"
_TENSORS = "a batch's tensors, or something made from them"
_INITIALIZER = "the op that starts the iterator again"
_Step = Tuple[Script, ast.AST, Union[int, str]]


@dataclass
class Flow:
    uses: Uses
    switch: ast.arg | None  # a parameter such as is_training, without which no batch is made
    ends: set[str] = field(default_factory=set)  # training, evaluation, session or unknown
    names: set[str] = field(default_factory=set)  # of the variables and functions on the way
    places: list[Place] = field(default_factory=list)
    restarts: list[ast.AST] = field(default_factory=list)  # where the initializer is used
    is_optimised: bool = False  # the tensors reach an optimiser
    is_shared: bool = False  # a function on the way has several callers
    _waiting: list[_Step] = field(default_factory=list)

    def follow(self, script: Script, call: ast.Call) -> None:
        self._callers(script, script.scope[call])  # to learn if it is shared
        self._add([(script, call)], _DATASET)
        seen: set[_Step] = set()
        while self._waiting:
            if len(seen) + len(self._waiting) > MOST_PLACES:
                self.ends.add("unknown")
                break
            step = self._waiting.pop()
            if step not in seen:
                seen.add(step)
                self._step(*step)
        if not self.ends and any(held == _TENSORS for _, _, held in seen):
            self.ends.add("session")

    def _add(self, places: list[Place], held: int | str) -> None:
        self._waiting += [(script, node, held) for script, node in places]

    def _step(self, script: Script, node: ast.AST, held: int | str) -> None:
        parent = script.parent[node]
        if isinstance(parent, ast.keyword):
            parent = script.parent[parent]
        self.places.append((script, parent))
        if isinstance(parent, ast.Assign):
            for target in parent.targets:
                self._assign(script, parent, target, held)
        elif isinstance(parent, ast.Return):
            self.names.add(getattr(script.scope[node], "name", ""))
            self._add(self._callers(script, script.scope[node]), held)
        elif held == _INITIALIZER:
            self.restarts.append(parent)
        elif held == _TENSORS:
            self._use_tensors(script, node, parent)
        elif isinstance(parent, ast.Lambda) or getattr(parent, "func", None) is node:
            self._add([(script, parent)], held)
        elif held == _DATASET:
            self._use_dataset(script, node, parent)
        else:
            self.ends.add("unknown")

    def _assign(self, script: Script, assign: ast.Assign, target: ast.AST, held: int | str) -> None:
        parts = getattr(target, "elts", [])
        if isinstance(target, ast.Name):
            self._add(self.uses.of(script, target.id, assign), held)
        elif isinstance(target, ast.Attribute):
            self._add(self.uses.of_attribute(script, target.attr, ast.Load), held)
        elif held == _TENSORS:
            for part in parts:
                self._assign(script, assign, part, held)
        elif isinstance(held, int) and held < len(parts) and ast.Starred not in map(type, parts):
            self._assign(script, assign, parts[held], _DATASET)
        else:
            self.ends.add("unknown")
        if held == _DATASET:
            self.names.add(getattr(target, "id", getattr(target, "attr", "")))

    def _callers(self, script: Script, function: ast.AST) -> list[Place]:
        if not isinstance(function, ast.FunctionDef):
            return []
        callers = self.uses.of(script, function.name, function)
        if self.switch and script.scope[self.switch] is function:
            callers = [place for place in callers if not _turns_off(self.switch, function, *place)]
        self.is_shared = self.is_shared or len(callers) > 1
        return callers

    def _use_dataset(self, script: Script, node: ast.AST, parent: ast.AST) -> None:
        if isinstance(parent, ast.Tuple):
            self._add([(script, parent)], [part is node for part in parent.elts].index(True))
        elif isinstance(parent, ast.Attribute):
            if _PASSES_BATCHES_ON.fullmatch(parent.attr):
                self._add([(script, parent)], _DATASET)
            elif parent.attr == "get_next":
                self._add([(script, parent)], _TENSORS)
            elif parent.attr == "initializer":
                self._add([(script, parent)], _INITIALIZER)
            elif parent.attr != "output_types":  # but a fixed batch would change output_shapes
                self.ends.add("unknown")
        elif isinstance(parent, ast.Call) and self._enter_own_functions(script, node, parent):
            return
        elif _PASSES_BATCHES_ON.fullmatch(called_name(parent)):
            self._add([(script, parent)], _DATASET)
        elif called_name(parent) != "print":
            self.ends.add(_consumer(parent, node) or "unknown")

    def _enter_own_functions(self, script: Script, node: ast.AST, call: ast.Call) -> bool:
        """A project's own `train` or `fit` may also score the data, or count its batches."""
        entered = False
        for other, function in self.uses.called_by(script, call):
            for parameter, value in given_to(function, call).items():
                if value is node:
                    entered = True
                    self.names.add(parameter.arg)
                    self._add(self.uses.of(other, parameter.arg, parameter), _DATASET)
        return entered and _consumer(call, node) != "evaluation"

    def _use_tensors(self, script: Script, node: ast.AST, parent: ast.AST) -> None:
        name = called_name(parent)
        is_own = isinstance(parent, ast.Call) and self.uses.called_by(script, parent)
        if node in getattr(parent, "keys", ()):
            self.ends.add("unknown")  # test data is fed in its place, and a fixed size refuses it
        elif name in _OPTIMISES:
            self.is_optimised = True
        elif name in ("run", "eval"):
            self.ends.add("session")
        elif not is_own and _consumer(parent, node):
            self.ends.add(_consumer(parent, node))
        elif isinstance(parent, ast.expr):
            if is_own and node is not getattr(parent, "func", None):
                self.ends.add("session")  # the function may run them
            self._add([(script, parent)], _TENSORS)


def _turns_off(switch: ast.arg, function: ast.FunctionDef, script: Script, use: ast.AST) -> bool:
    """Whether this use of the function asks for something other than training."""
    call = script.parent[use]
    call = script.parent[call] if isinstance(call, ast.keyword) else call
    if getattr(call, "func", None) is not use and called_name(call) != "partial":
        return switch.arg == "mode" and _consumer(call, use) == "evaluation"  # an Estimator sets it
    value = given_to(function, call).get(switch)
    words = getattr(value, "attr", "") in ("EVAL", "PREDICT")
    return words or literal(value) in (False, "eval", "test", "val", "valid", "dev", "predict")


def _consumer(parent: ast.AST, node: ast.AST) -> str:
    """Empty unless `parent` is a call of Keras or an Estimator that takes `node` as its data."""
    name = called_name(parent)
    if isinstance(parent, ast.Call) and name in _TRAINS:
        if node in (*parent.args[:1], keyword_value(parent, _TRAINS[name])):
            return "training"
        return "evaluation" if node is keyword_value(parent, "validation_data") else ""
    return "evaluation" if _EVALUATES.fullmatch(name) else ""
