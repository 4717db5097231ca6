"""A stand-in for atc. It enforces the rules that the real one's source shows, and compiles nothing.

Its ".om" is JSON. That holds each flag by its name, and:
  graph       the .pb, in base64
  inputs      name, dtype and shape of each, in atc's order. A dynamic batch is -1
  outputs     "node:index" of each, in atc's order
  aipp, kept  the text of the AIPP config, and the lines of the --keep_dtype file

STANDIN_SUFFIX replaces ".om". STANDIN_FAILS_LATE makes it fail after writing the model.
"""

import base64
import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

from wire import dtype_of, read_nodes, shape_of

CHIPS = r"Ascend(310|310B[1-4]|310P[1357]|910(A|B|ProA|ProB|PremiumA)|910B[1-4]|910_93\d\d)"
PRECISIONS = "force_fp16|force_fp32|allow_fp32_to_fp16|allow_mix_precision|must_keep_origin_dtype"
INPUT_FILES = "insert_op_conf keep_dtype op_precision_mode customize_dtypes raw_ge_options"
INPUT_FOLDERS = "mdl_bank_path op_bank_path"
FLAGS = f"""model framework output soc_version input_shape input_format out_nodes output_type log
    input_fp16_nodes dynamic_batch_size precision_mode external_weight mode check_report
    {INPUT_FILES} {INPUT_FOLDERS}"""
# The usual ops of a network. The real parser knows some 700.
OPS = """Abs Add AddN AddV2 ArgMax AvgPool BatchMatMulV2 BiasAdd Cast ConcatV2 Const Conv2D
    Conv2DBackpropInput DepthwiseConv2dNative Einsum Erf Erfc Exp ExpandDims Fill FusedBatchNorm
    FusedBatchNormV3 GatherV2 Greater Identity LeakyRelu Less Log MatMul Max MaxPool Maximum Mean
    Min Minimum Mul Neg NoOp Pack Pad PadV2 Placeholder Pow RealDiv Relu Relu6 Reshape
    ResizeBilinear Rsqrt Select SelectV2 Shape Sigmoid Slice Softmax SpaceToDepth Split SplitV Sqrt
    Square SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tanh Tile TopKV2 Transpose
    Unpack CombinedNonMaxSuppression"""
TITLES = {
    "E10002": "Invalid_Argument_Tensor_Input_Shape",
    "E10016": "Invalid_Argument_Operator_Name",
    "E10501": "Not_Supported_Operator",
    "E13005": "File_Operation_Error_Parse",
    "E20001": "Compilation_Error",
    "E40020": "Environment_Error_Import_Python_Module_Failed",
}


def require(condition, code, message):
    if not condition:
        print("ATC run failed, Please check the detail log, Try 'atc --help' for more information")
        title = TITLES.get(code, "Invalid_Argument")
        print(f"[PID: {os.getpid()}] 2026-08-21-10:00:00.123.456 {title}({code}): {message}")
        sys.exit(255)


def checked_path(flag, text, is_input=True):
    path = os.path.realpath(text) if is_input else text
    is_allowed = re.fullmatch("[A-Za-z0-9./_\u4e00-\u9fa5-]+", path)
    is_there = not is_input or os.path.exists(path)
    require(is_allowed and is_there, "E10001", f"Value [{path}] for [--{flag}] is invalid.")
    return Path(path)


def parse_graph(content):
    try:
        nodes = read_nodes(content)
    except (KeyError, IndexError, TypeError, AttributeError):
        require(False, "E13005", "Failed to parse the file.")
    for name, (op, _, attributes) in nodes.items():
        require(op in OPS.split(), "E10501", f"no IR is registered for op {name} of type {op}.")
        is_complete = op != "MatMul" or {"transpose_a", "transpose_b"} <= set(attributes)
        require(is_complete, "E19999", f"Op [{name}] lacks an attribute.")
    return nodes


def model_inputs(flags, nodes):
    """Those that --input_shape names take its order among their own places. Others stay put."""
    gears = flags["dynamic_batch_size"].split(",") if "dynamic_batch_size" in flags else []
    require(len(gears) != 1, "E10035", "Too few gears.")
    require(len(set(gears)) == len(gears), "E10039", "A gear is repeated.")
    shapes = {}
    for item in flags["input_shape"].split(";") if "input_shape" in flags else ():
        name, _, sizes = item.rpartition(":")
        require(
            name and re.fullmatch(r"(-?\d+(,-?\d+)*)?", sizes), "E10002", f"[{item}] is invalid."
        )
        require(name in nodes, "E10016", f"Opname [{name}] in [--input_shape] is not found.")
        shapes[name] = [int(size) for size in sizes.split(",") if size]
        batch, *rest = shapes[name] or [1]
        require(min(rest, default=1) > 0 and (gears or batch > 0), "E10011", f"[{item}] <= 0.")
    has_open_batch = any(shape[:1] == [-1] for shape in shapes.values())
    require(not gears or has_open_batch, "E10031", "No input has a first size of -1.")
    named = iter(list(shapes))
    places = [name for name, node in nodes.items() if node.op == "Placeholder" or name in shapes]
    order = [next(named) if name in shapes else name for name in places]
    for name in set(order) - set(shapes):
        shapes[name] = shape_of(nodes[name])
        require(-1 not in shapes[name], "E10001", "Value [-1] for [Inputs] is invalid.")
    return [{"name": n, "dtype": dtype_of(nodes[n]), "shape": shapes[n]} for n in order]


def model_outputs(flags, nodes):
    if "out_nodes" in flags:
        for item in flags["out_nodes"].split(";"):
            name, _, index = item.partition(":")
            require(index.isdigit(), "E10001", f"Value [{item}] for [--out_nodes] is invalid.")
            require(name in nodes, "E10016", f"Opname [{name}] in [--out_nodes] is not found.")
            require(int(index) < tensor_count(nodes[name]), "E10003", f"[{item}] is out of range.")
        return flags["out_nodes"].split(";")
    # Every tensor of every leaf. The real order is depth-first, which need not be the file's.
    read = {edge.lstrip("^").partition(":")[0] for node in nodes.values() for edge in node.inputs}
    leaves = [name for name, node in nodes.items() if node.inputs and name not in read]
    return [f"{name}:{i}" for name in leaves[::-1] for i in range(tensor_count(nodes[name]))]


def tensor_count(node):
    for attribute in ("num_split", "num"):
        if attribute in node.attributes:
            return node.attributes[attribute][3][0]
    return {"NoOp": 0, "TopKV2": 2, "FusedBatchNorm": 5, "FusedBatchNormV3": 6}.get(node.op, 1)


def check_aipp(config, flags, inputs):
    settings = dict(re.findall(r"(\w+) *: *(\S+)", config))
    shape = inputs[int(settings.get("related_input_rank", 0))]["shape"]
    require(len(shape) == 4, "E10052", "AIPP needs an input of four dimensions.")
    if flags.get("input_format") == "NCHW":
        shape = [shape[0], *shape[2:], shape[1]]
    wanted = {"aipp_mode": "static", "input_format": {1: "YUV400_U8", 3: "RGB888_U8"}.get(shape[3])}
    require(wanted.items() <= settings.items(), "E10052", f"AIPP does not fit the input {shape}.")
    for key, size in (("src_image_size_h", shape[1]), ("src_image_size_w", shape[2])):
        require(settings.get(key, "0") in ("0", str(size)), "E10052", f"{key} is not {size}.")
    for key, value in settings.items():
        is_whole = not key.startswith("mean_chn") or value.isdigit()
        is_in_range = not key.startswith(("mean_chn", "min_chn")) or 0 <= float(value) <= 255
        require(is_whole and is_in_range, "E10052", f"{key} cannot be {value}.")


def check_setup(flags):
    require(set(flags) <= set(FLAGS.split()), "E10001", f"Unknown flag among {sorted(flags)}.")
    require(os.environ.get("ASCEND_OPP_PATH"), "E10501", "IR for Op [x_img] is not registered.")
    in_venv = (Path(shutil.which("python3") or "").parent.parent / "pyvenv.cfg").exists()
    require(not in_venv, "E40020", "Failed to import a Python module: `np.float_` was removed.")
    require(flags.get("framework") == "3", "E10007", "[--framework] is required.")
    require(re.fullmatch(CHIPS, flags.get("soc_version", "")), "EE1001", "Soc version is invalid")
    precision = flags.get("precision_mode", "force_fp16")
    require(re.fullmatch(PRECISIONS, precision), "E10001", "[--precision_mode] is invalid.")
    for flag in INPUT_FOLDERS.split():
        checked_path(flag, flags.get(flag, "/"))


def require_driver():
    """With no card, libascend_hal.so comes only from CANN's devlib."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    if not any(Path(folder, "libascend_hal.so").exists() for folder in folders):
        sys.exit("atc.bin: error while loading shared libraries: libascend_hal.so")


def main():
    require_driver()
    print("ATC start working now, please wait for a moment.")
    Path("fusion_result.json").write_text("{}")
    Path("kernel_meta").mkdir(exist_ok=True)
    flags = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])
    check_setup(flags)
    files = {f: checked_path(f, flags[f]).read_text() for f in INPUT_FILES.split() if f in flags}
    graph = checked_path("model", flags["model"]).read_bytes()
    nodes = parse_graph(graph)
    if flags.get("mode") == "3":
        report = flags.get("check_report", "check_result.json")
        checked_path("check_report", report, is_input=False).write_text('{"result": "success"}')
        return
    inputs, outputs = model_inputs(flags, nodes), model_outputs(flags, nodes)
    if "insert_op_conf" in files:
        check_aipp(files["insert_op_conf"], flags, inputs)

    output = checked_path("output", flags["output"], is_input=False)
    output.parent.mkdir(parents=True, exist_ok=True)
    if flags.get("external_weight", "0") != "0":
        (output.parent / "weight").mkdir(exist_ok=True)
        (output.parent / f"weight/weight_{hashlib.sha256(graph).hexdigest()}").write_bytes(graph)
    model = {
        **flags,
        "graph": base64.b64encode(graph).decode(),
        "inputs": inputs,
        "outputs": outputs,
        "aipp": files.get("insert_op_conf"),
        "kept": files.get("keep_dtype", "").split(),
        "files": files,
        "python": shutil.which("python3"),
        "compilers": [
            os.environ.get(n) for n in ("TE_PARALLEL_COMPILER", "MAX_COMPILE_CORE_NUMBER")
        ],
    }
    Path(f"{output}{os.environ.get('STANDIN_SUFFIX', '.om')}").write_text(json.dumps(model))
    require(not os.environ.get("STANDIN_FAILS_LATE"), "E20001", "Failed to compile Op [conv1].")


main()
print("ATC run success, welcome to the next use.")
