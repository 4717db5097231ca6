"""The four edits: use_npu(), no GPU placement, drop_remainder=True, and Horovod's import.

Each makes its edit only where it is certain, and yields a finding for every other place.
"""

from __future__ import annotations

import ast
import re
from typing import Iterator

from ascend_mnist import distributed
from ascend_mnist.findings import Finding
from ascend_mnist.migrate.names import Imports, Names
from ascend_mnist.migrate.script import Script, arguments, called_name, keyword_value, literal
from ascend_mnist.npu.restrictions import EAGER, HOROVOD, LAST_BATCH

NATIVE_MODE = r"npu_device\.(npu_device\.)?open"  # TensorFlow 2 code, with no session
_LINES = ["import ascend_mnist", "ascend_mnist.use_npu()"]
_ADD_BY_HAND = f"Add these lines before the first session is opened: {'; '.join(_LINES)}"
_STARTS_WORK = re.compile(
    r"\w*Session|run|main|train\w*|(fit|evaluate|predict)(_generator|_on_batch)?"
)


def add_use_npu(names: Names, imports: Imports) -> Iterator[Finding]:
    """Adds the call to each script that people start."""
    entries = [s for s in names.scripts if s in imports.reach_tensorflow]
    entries = [s for s in entries if _is_entry(s, names, bool(imports.importers[s]))]
    if not entries:
        reason = "No script here both imports TensorFlow and starts some work."
        advice = f"Give migrate the whole project's folder. Or do it by hand. {_ADD_BY_HAND}"
        yield Finding("warning", (), reason, advice, name="use_npu", file=".")

    # use_npu() turns eager mode off. Such a script has a finding of its own.
    needs_eager = f"{EAGER.calls}|{NATIVE_MODE}"
    eager = imports.with_importers([s for s in names.scripts if calls(s, names, needs_eager)])
    for script in entries:
        if script not in eager and not calls(script, names, r"ascend_mnist\.use_npu"):
            statement = _first_to_need_it(script, imports)
            if not script.insert_before(statement, _LINES):
                reason = "This statement shares its line, so nothing can be put before it."
                yield script.finding("warning", statement.lineno, "use_npu", reason, _ADD_BY_HAND)


def calls(script: Script, names: Names, pattern: str) -> bool:
    """Whether the script uses a full name that matches the pattern."""
    return any(re.fullmatch(pattern, name) for _, name in names.references(script))


def _main_block(script: Script) -> ast.If | None:
    for statement in script.tree.body:
        if isinstance(statement, ast.If):
            parts = list(ast.walk(statement.test))
            if any(literal(part) == "__main__" for part in parts):
                return statement
    return None


def _is_entry(script: Script, names: Names, is_imported: bool) -> bool:
    if calls(script, names, r"(tf\.test|unittest|pytest|.*absltest)\.main|setuptools\.setup"):
        return False
    if _main_block(script):
        return True
    if is_imported or script.name.endswith("__init__.py"):
        return False
    for call in script.calls:
        if script.scope[call] is script.tree:
            values = names.values(script, call.func) if isinstance(call.func, ast.Name) else []
            is_own = any(isinstance(value, ast.FunctionDef) for value in values)
            is_statement = isinstance(script.parent[call], ast.Expr)
            if _STARTS_WORK.fullmatch(called_name(call)) or (is_own and is_statement):
                return True
            if names.full_name(script, call.func).endswith("Session"):
                return True
    return False


def _first_to_need_it(script: Script, imports: Imports) -> ast.stmt:
    """The first import that leads to TensorFlow: any session, even a helper's, comes after it.

    What the script sets before that import, such as environment variables, stays before it.
    """
    main = _main_block(script)
    opens_session = any(
        called_name(call).endswith("Session") and script.scope[call] is script.tree
        for call in script.calls
        if main is None or main not in script.ancestors(call)
    )
    needed = [
        node
        for node, (is_tensorflow, files) in imports.of_node[script].items()
        if is_tensorflow or imports.reach_tensorflow.intersection(files)
    ]
    at_start = [node for node in needed if script.scope[node] is script.tree]
    if main and not opens_session and (imports.importers[script] or not at_start):
        # Importing the file must change nothing, and a late import keeps its place.
        docstrings = 1 if isinstance(literal(getattr(main.body[0], "value", None)), str) else 0
        return main.body[min(docstrings, len(main.body) - 1)]
    first = min(at_start or needed, key=lambda node: node.lineno)
    return next(s for s in script.tree.body if s is first or s in script.ancestors(first))


_DEVICE = re.compile(r"/?(device:)?(?P<kind>cpu|gpu)\b[^/]*", re.IGNORECASE)


def remove_gpu_placement(script: Script, names: Names) -> Iterator[Finding]:
    """Replaces tf.device("/gpu:0") with tf.device(None), so that no line moves."""
    for call in script.calls:
        values = arguments(call)
        if len(values) != 1 or not _places_ops(script, names, call) or literal(values[0]) is None:
            continue
        device = _DEVICE.fullmatch(_text_of(script, names, values[0]))
        if device and device["kind"].lower() == "cpu":
            continue
        brackets = script.brackets(call)
        calls = {called_name(node) for node in ast.walk(values[0])} - {"", "format", "str"}
        if device and brackets and not brackets.has_comment and not calls:
            script.replace(brackets.start, brackets.end, "None")
        else:
            yield script.finding(
                "warning",
                call.lineno,
                "tf.device",
                "This may name a GPU or another machine. The adapter places the ops itself.",
                "Write tf.device(None), or remove it.",
            )


def _places_ops(script: Script, names: Names, call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr == "device":
        owner = call.func.value
        for value in names.values(script, owner) if isinstance(owner, ast.Name) else [owner]:
            if isinstance(value, ast.Call):
                return names.full_name(script, value.func) in ("tf.Graph", "tf.get_default_graph")
    return names.full_name(script, call.func) in ("tf.device", "tf.framework.ops.device")


def _text_of(script: Script, names: Names, node: ast.AST) -> str:
    """Returns the fixed start of a device's name, as in "/gpu:%d" % index, if it has one."""
    if isinstance(node, ast.Name):
        values = names.values(script, node)
        if len(values) == 1 and isinstance(values[0], ast.AST):
            node = values[0]
    while isinstance(node, ast.BinOp):
        node = node.left
    if isinstance(node, ast.Call) and called_name(node) == "format":
        node = getattr(node.func, "value", node)
    elif isinstance(node, ast.JoinedStr) and node.values:
        node = node.values[0]
    text = literal(node)
    return text if isinstance(text, str) else ""


_PLACE_OF_DROP_REMAINDER = {"batch": 1, "padded_batch": 3, "map_and_batch": 3}
_NEVER_END_THE_DATA = ("cache", "filter", "map", "prefetch", "repeat", "shard", "shuffle", "skip")
_BATCH_ADVICE = (
    "If this is training data with at least one whole batch, add drop_remainder=True to this call. "
    "If it is scored, pad the last batch instead, since dropping it changes the score."
)


def fix_batch_sizes(scripts: list[Script], names: Names) -> Iterator[Finding]:
    """Adds drop_remainder=True to data that repeats for ever, whose batches are all whole."""
    takes_other_sizes = any(_may_take_other_sizes(script, names) for script in scripts)
    uses_tf_data = any(n.startswith("tf.data") for s in scripts for _, n in names.references(s))
    for script in scripts:
        for call in filter(_keeps_its_remainder, script.calls):
            steps = _steps_before(script, call)
            is_library_call = names.full_name(script, call.func).startswith("tf.train")
            has_dataset_steps = any(called_name(step) in _NEVER_END_THE_DATA for step in steps)
            if is_library_call or not (uses_tf_data or has_dataset_steps):
                continue
            brackets = script.brackets(call)
            can_edit = _takes_one_more_keyword(call) and not takes_other_sizes
            if brackets and can_edit and _repeats_for_ever(steps):
                added = (
                    " drop_remainder=True," if brackets.ends_in_comma else ", drop_remainder=True"
                )
                script.replace(brackets.end, brackets.end, added)
            else:
                line = brackets.line if brackets else call.lineno
                yield script.finding(
                    "warning", line, called_name(call), LAST_BATCH.reason, _BATCH_ADVICE
                )


def _steps_before(script: Script, call: ast.Call) -> list[ast.Call]:
    """Lists the calls in front of this one in the same expression, the nearest first."""
    node = script.parent[call] if called_name(call) == "map_and_batch" else call  # inside an apply
    steps = []
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value
        steps += [node] if isinstance(node, ast.Call) else []
    return steps


def _repeats_for_ever(steps: list[ast.Call]) -> bool:
    for step in steps:
        if called_name(step) == "repeat" and [*map(literal, arguments(step))] in ([], [None], [-1]):
            return True
        if called_name(step) not in _NEVER_END_THE_DATA:
            return False
    return False


def _may_take_other_sizes(script: Script, names: Names) -> bool:
    """Whether it shares an iterator between datasets, or feeds a tensor that is no placeholder.

    A declared batch size would then refuse the other data.
    """
    for call in script.calls:
        if called_name(call) in ("from_structure", "from_string_handle"):
            return True
        if called_name(call) in ("run", "eval"):
            for feed in arguments(call):
                values = names.values(script, feed) if isinstance(feed, ast.Name) else [feed]
                keys = [key for each in values if isinstance(each, ast.Dict) for key in each.keys]
                if not all(_is_no_batch(script, names, key) for key in keys):
                    return True
    return False


def _is_no_batch(script: Script, names: Names, key: ast.AST | None) -> bool:
    values = names.values(script, key) if isinstance(key, ast.Name) else []
    return bool(values) and all(
        isinstance(value, ast.Call) and called_name(value) == "placeholder" for value in values
    )


def _keeps_its_remainder(call: ast.Call) -> bool:
    """Whether a call can give a smaller last batch, and its author has not chosen."""
    position = _PLACE_OF_DROP_REMAINDER.get(called_name(call))
    if position is None or (position == 1 and [*map(literal, arguments(call))] in ([], [1])):
        return False
    given = keyword_value(call, "drop_remainder") or next(iter(call.args[position:]), None)
    return given is None or literal(given) is False


def _takes_one_more_keyword(call: ast.Call) -> bool:
    return (
        len(call.args) <= _PLACE_OF_DROP_REMAINDER[called_name(call)]
        and ast.Starred not in map(type, call.args)
        and all(keyword.arg not in (None, "drop_remainder") for keyword in call.keywords)
    )


_HOROVOD = r"horovod\.(?:tensorflow\.keras|tensorflow|keras)"
_HOROVOD_IMPORTS = {
    rf"import\s+{_HOROVOD}(?=\s+as\s)": "import ascend_mnist.distributed",
    rf"from\s+{_HOROVOD}(?=\s+import\s)": "from ascend_mnist.distributed",
    r"from\s+horovod(\.tensorflow)?\s+import\s+(tensorflow|keras)(?=\s+as\s)": (
        "from ascend_mnist import distributed"
    ),
}


def move_from_horovod(scripts: list[Script], names: Names) -> Iterator[Finding]:
    """Edits each import that gives Horovod another name, and reports every name that we lack."""
    for script in scripts:
        for node in script.nodes:
            if (
                isinstance(node, ast.stmt)
                and _imports_horovod(node)
                and not _replace_import(script, node)
            ):
                advice = "Write: import ascend_mnist.distributed as hvd"
                yield script.finding("error", node.lineno, "horovod", HOROVOD.reason, advice)
        for use, name in names.references(script):
            used = re.fullmatch(rf"(?:{_HOROVOD}|horovod|ascend_mnist\.distributed)\.(.+)", name)
            if used and not _is_offered(used[1]):
                advice = f"Remove it, or write it with these: {', '.join(distributed.__all__)}."
                reason = "ascend_mnist.distributed lacks this name of Horovod's."
                yield script.finding("error", use.lineno, name, reason, advice)


def _imports_horovod(node: ast.AST) -> bool:
    modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    modules += [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
    return any(module.partition(".")[0] == "horovod" for module in modules)


def _replace_import(script: Script, node: ast.stmt) -> bool:
    row, column = script.start(node)
    for pattern, replacement in reversed(list(_HOROVOD_IMPORTS.items())):
        found = re.compile(pattern).match(script.line(row), column)
        if found:
            script.replace((row, column), (row, found.end()), replacement)
            return True
    return False


def _is_offered(name: str) -> bool:
    first, _, rest = name.partition(".")
    if first == "callbacks" and rest:
        return rest in ("BroadcastGlobalVariablesCallback", "MetricAverageCallback")
    return first in (*distributed.__all__, "keras", "tensorflow")
