"""`migrate`: what it edits, what it reports, and what it leaves alone."""

import json
import os
import shutil
import sys
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ROOT, call, cli, digests, doc_commands, reference, run

pytestmark = pytest.mark.every_tensorflow  # for its Python: 3.7's syntax tree differs
USE_NPU = "import ascend_mnist\nascend_mnist.use_npu()\n"
TF = "import tensorflow as tf\n"
SESSION = "tf.Session().run(step)\n"
DATA = "tf.data.Dataset.from_tensor_slices(rows)"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def migrate(folder, files, status=0):
    """Returns the copy's files, and the findings as (file, line, level, name, remedy)."""
    source = write(folder / "project", files)
    before = digests(source)
    result = call("migrate", source, "--output_dir", folder / "copy", "--json", status=status)
    assert digests(source) == before
    call("migrate", folder / "copy", "--output_dir", folder / "again", status=status)
    assert digests(folder / "again") == digests(folder / "copy")
    keys = ("file", "line", "level", "name", "remedy")
    findings = [
        tuple(found[key] for key in keys) for found in json.loads(result.stdout)["findings"]
    ]
    return {name: (folder / "copy" / name).read_bytes() for name in files}, findings


def migrate_body(folder, body, status=0):
    copy, findings = migrate(folder, {"a.py": TF + textwrap.dedent(body) + "\n" + SESSION}, status)
    return copy["a.py"].decode()[len(USE_NPU + TF) : -len("\n" + SESSION)], findings


@pytest.mark.parametrize(
    ("imports", "used", "name"),
    [
        ("import tensorflow as flow", "flow.train.shuffle_batch(x)", "tf.train.shuffle_batch"),
        ("import tensorflow.compat.v1 as tf1", "tf1.is_nan(x)", "tf.is_nan"),
        ("from tensorflow.compat.v1 import WholeFileReader as R", "R()", "tf.WholeFileReader"),
        ("from tensorflow import *", "cast(x, float64)", "tf.float64"),
        ("import tensorflow; v1 = tensorflow.compat.v1", "v1.FIFOQueue(1, t)", "tf.FIFOQueue"),
        ("from helpers.compat import tf", "tf.CriticalSection()", "tf.CriticalSection"),
        ("from helpers.compat import *", "tf.train.Server(spec)", "tf.train.Server"),
        ("import helpers.compat as c", "c.tf.to_double(x)", "tf.to_double"),
        ("import tensorflow as tf", "tf.zeros(3, dtype='float64')", "float64"),
    ],
)
def test_a_call_is_found_under_any_name(tmp_path, imports, used, name):
    files = {"main.py": f"{imports}\n\n{used}\nmain()\n", "helpers/compat.py": TF}
    _, findings = migrate(tmp_path, files, status=1)
    assert [finding[:4] for finding in findings] == [("main.py", 3, "unsupported", name)]


def test_names_that_only_look_alike_are_left_alone(tmp_path):
    body = """
    def describe(tf, loader):
        with tf.device("/gpu:0"):
            return tf.is_nan(loader.batch(32).shard(2, 0))
    note = "tf.device('/gpu:0')"  # tf.float64
    model.fit(MyLoader().batch(8))
    """
    assert migrate_body(tmp_path, body) == (textwrap.dedent(body), [])


def test_every_api_that_huawei_lists_as_unsupported_is_reported(tmp_path):
    rows = [line.split() for line in reference("ascend/apis.tsv").read_text().splitlines()]
    listed = [name for name, support in rows if support == "unsupported"]
    _, findings = migrate_body(tmp_path, "".join(f"{name}()\n" for name in listed), status=1)
    assert [finding[3] for finding in findings] == listed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import horovod.tensorflow as hvd", "import ascend_mnist.distributed as hvd"),
        ("import horovod.tensorflow.keras as hvd", "import ascend_mnist.distributed as hvd"),
        ("名 = 1; import horovod.keras as hvd", "名 = 1; import ascend_mnist.distributed as hvd"),
        ("from horovod import tensorflow as hvd", "from ascend_mnist import distributed as hvd"),
        (
            "from horovod.tensorflow import keras as hvd",
            "from ascend_mnist import distributed as hvd",
        ),
        ("from horovod.keras import size, rank", "from ascend_mnist.distributed import size, rank"),
    ],
)
def test_a_horovod_script_moves_over_by_its_import(tmp_path, before, after):
    used = "\nhvd.init(); size(); hvd.callbacks.BroadcastGlobalVariablesCallback(0)"
    assert migrate_body(tmp_path, before + used) == (after + used, [])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("import horovod.tensorflow as hvd\nhvd.alltoall(x)", "horovod.tensorflow.alltoall"),
        ("import horovod.keras as h\nh.callbacks.Warmup()", "horovod.keras.callbacks.Warmup"),
        ("import horovod.tensorflow", "horovod"),
        ("tf.distribute.MirroredStrategy()", "tf.distribute.MirroredStrategy"),
    ],
)
def test_a_distributed_name_that_we_lack_is_reported(tmp_path, body, name):
    _, findings = migrate_body(tmp_path, body, status=1)
    assert [finding[2:4] for finding in findings] == [("unsupported", name)]


@pytest.mark.parametrize(
    "device",
    ['"/gpu:0"', "'/device:GPU:1'", '"/gpu:%d" % i', '"/gpu:{}".format(i)', 'f"gpu:{i}"', "GPU"],
)
def test_gpu_placement_is_removed(tmp_path, device):
    body = "GPU = '/gpu:0'\nwith tf.name_scope('名'), tf.device({}):  # 卡\n    pass"
    assert migrate_body(tmp_path, body.format(device)) == (body.format("None"), [])


@pytest.mark.parametrize(
    ("device", "status"),
    [('"/cpu:0"', 0), ("FLAGS.device", 1), ('"/job:ps/gpu:0"', 1), ('"/gpu:%d" % next(ids)', 1)],
)
def test_other_placement_stays(tmp_path, device, status):
    body = f"with tf.device({device}):\n    pass"
    after, findings = migrate_body(tmp_path, body, status)
    assert (after, len(findings)) == (body, status)


# @ marks where drop_remainder=True must be added. Every other batch must stay as it is.
ENDLESS = f"{DATA}.shuffle(9).repeat()"
BATCHES = {
    "repeats for ever": (f"d = {ENDLESS}.map(f).batch(batch_size=(n + 1) * 2@)", 0),
    "repeats for ever, in words": ("d = d.repeat(count=None).padded_batch(8, shapes@)", 0),
    "map_and_batch": (f"{ENDLESS}.apply(tf.data.experimental.map_and_batch(parse, 8@))", 0),
    "beside a fed placeholder": (
        f"d = {ENDLESS}.batch(8@)\nrate = tf.placeholder(t)\nsession.run(step, {{rate: 0.1}})",
        0,
    ),
    "batches of one": (f"use({DATA}.batch(1))", 0),
    "the author's own choice": (f"model.fit({DATA}.batch(8, drop_remainder=flag))", 0),
    "fewer rows than a batch": (f"train_set = {DATA}.shuffle(100).batch(128).repeat(200)", 1),
    "batched before it repeats": (f"train_set = {DATA}.batch(8).repeat()", 1),
    "repeats a few times": (f"model.fit({DATA}.repeat(3).batch(8))", 1),
    "repeats as a flag says": (f"model.fit({DATA}.repeat(epochs).batch(8))", 1),
    "ended again": (f"model.fit({ENDLESS}.take(5).batch(8))", 1),
    "repeats in another statement": (f"d = {DATA}\nif a:\n    d = d.repeat()\nd = d.batch(8)", 1),
    "a shared iterator": (
        f"d = {ENDLESS}.batch(8)\ntf.data.Iterator.from_structure(d.output_types, d.output_shapes)",
        1,
    ),
    "test data fed past the iterator": (
        f"x = {ENDLESS}.batch(8).make_one_shot_iterator().get_next()\n"
        "session.run(accuracy, {x: test_images})",
        1,
    ),
}


@pytest.mark.parametrize("case", BATCHES)
def test_only_endless_data_drops_its_remainder(tmp_path, case):
    body, status = BATCHES[case]
    after, findings = migrate_body(tmp_path, body.replace("@", ""), status)
    assert ["add drop_remainder=True" in finding[4] for finding in findings] == [True] * status
    assert after == body.replace("@", ", drop_remainder=True")


def test_each_entry_script_gets_the_line_and_no_other_file(tmp_path):
    head = '#!/usr/bin/env python\n"""Doc."""\nfrom __future__ import division\nimport os\n'
    main = 'if __name__ == "__main__":\n{}\tmain()\n'
    files = {
        "train.py": head + "os.environ['A'] = '1'\n@import model\nmodel.train()\n",
        "guarded.py": f"@try:\n    {TF}except ImportError:\n    pass\n" + main.format(""),
        "model.py": TF + main.format("#"),
        "layers.py": TF + "tf.logging.set_verbosity(0)\n",
        "plot.py": main.format(""),
        "model_test.py": TF + "if __name__ == '__main__':\n    tf.test.main()\n",
    }
    bare = {name: text.replace("@", "").replace("#\t", "\t") for name, text in files.items()}
    copy, _ = migrate(tmp_path, bare)
    indented = textwrap.indent(USE_NPU, "\t")
    for name, text in files.items():
        assert copy[name].decode() == text.replace("@", USE_NPU).replace("#\t", indented + "\t")


def test_an_eager_script_is_reported_and_still_runs(tmp_path):
    script = TF + "tf.enable_eager_execution()\nmodel.fit(x)\n"
    copy, findings = migrate(tmp_path, {"a.py": script}, status=1)
    assert (copy["a.py"].decode(), findings[0][3]) == (script, "tf.enable_eager_execution")


def test_a_script_that_opens_the_npu_itself_keeps_eager_mode(tmp_path):
    script = f"import npu_device\n{TF}npu_device.open().as_default()\ntf.GradientTape()\nm.fit(x)\n"
    copy, findings = migrate(tmp_path, {"a.py": script})
    assert (copy["a.py"].decode(), [each[2] for each in findings]) == (script, ["note"])


def test_a_ported_script_gets_the_line_before_the_adapter(tmp_path):
    script = f"from npu_bridge.npu_init import *\n{TF}{SESSION}"
    assert migrate(tmp_path, {"a.py": script})[0]["a.py"].decode() == USE_NPU + script


@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gbk", "shift_jis"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    comment=st.text("中文 \t\f()'\"#\\", max_size=8),
    closing=st.sampled_from(["@", "@ ", "@  # ) 中\n", "@\n  "]),
    last=st.sampled_from(["", "\n", "\n\n"]),
)
def test_every_other_byte_stays(tmp_path_factory, encoding, ending, comment, closing, last):
    coding = "" if "utf" in encoding else f"# coding: {encoding}\n"
    text = (
        f"{coding}#{comment}\n^{TF}文 = '中'; d = ({ENDLESS}  #{comment}\n  .batch(8{closing}))\n"
        f"with tf.device($): m.fit(d){last}"
    )

    def saved(line, argument, device):
        filled = text.replace("^", line).replace("@", argument).replace("$", device)
        return filled.replace("\n", ending).encode(encoding)

    if ending == "\r" and coding:
        ending = "\r\n"  # Python itself finds a coding line only by its \n
    copy, _ = migrate(tmp_path_factory.mktemp("bytes"), {"a.py": saved("", "", "'/gpu:0'")})
    assert copy["a.py"] == saved(USE_NPU, ", drop_remainder=True", "None")


@pytest.mark.parametrize("content", [b"\nprint 'two'\n", b"\nx = '\xff'\n", b"\0", b"(" * 5000])
def test_a_file_that_does_not_parse_is_copied_and_the_rest_go_on(tmp_path, content):
    copy, findings = migrate(tmp_path, {"bad.py": content, "good.py": TF + SESSION}, status=1)
    assert copy == {"bad.py": content, "good.py": (USE_NPU + TF + SESSION).encode()}
    assert [(finding[0], finding[3]) for finding in findings] == [("bad.py", "syntax")]


def test_the_copy_keeps_modes_links_and_data(tmp_path):
    write(tmp_path, {"p/a.py": TF + SESSION, "p/d/x.bin": b"\0", "p/.git/x": "", "far/y": "1"})
    (tmp_path / "p/a.py").chmod(0o755)
    (tmp_path / "p/logs").mkdir()
    (tmp_path / "p/far").symlink_to("../far")
    (tmp_path / "p/b.py").symlink_to("a.py")
    copy = tmp_path / "p/out/copy"
    for _ in range(2):
        call("migrate", tmp_path / "p", "--output_dir", copy)
    assert sorted(os.listdir(copy)) == ["a.py", "b.py", "d", "far", "logs"]
    assert os.access(copy / "a.py", os.X_OK) and (copy / "far/y").read_text() == "1"
    assert (copy / "b.py").read_text() == USE_NPU + TF + SESSION


def test_only_an_earlier_unchanged_copy_is_replaced(tmp_path):
    source, copy = write(tmp_path / "p", {"a.py": TF + SESSION, "old.txt": ""}), tmp_path / "copy"
    for path in (source, source / "a.py"):
        assert (
            "holds the original" in call("migrate", path, "--output_dir", source, status=2).stderr
        )
    call("migrate", source, "--output_dir", copy)
    (source / "old.txt").rename(source / "new.txt")
    call("migrate", source, "--output_dir", copy)
    assert sorted(os.listdir(copy)) == ["a.py", "new.txt"]
    (copy / "a.py").write_text("my work")
    assert "a.py is in the way" in call("migrate", source, "--output_dir", copy, status=2).stderr
    assert (copy / "a.py").read_text() == "my work"


def test_the_original_is_never_removed_through_a_link_in_the_copy(tmp_path):
    source = write(tmp_path / "p", {"a.py": TF + SESSION, "data/rows.npy": "the only copy"})
    call("migrate", source, "--output_dir", tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy/data")
    (tmp_path / "copy/data").symlink_to(source / "data")
    result = call("migrate", source, "--output_dir", tmp_path / "copy", status=2)
    assert "data is in the way" in result.stderr
    assert (source / "data/rows.npy").read_text() == "the only copy"


def test_nothing_is_run_and_tensorflow_is_not_imported(tmp_path):
    write(tmp_path, {"a.py": TF + "open('ran', 'w')\n" + SESSION})
    profiled = {"PYTHONPROFILEIMPORTTIME": 1}
    result = cli("migrate", "a.py", "--output_dir", "copy", cwd=tmp_path, env=profiled)
    assert "tensorflow" not in result.stderr and not (tmp_path / "ran").exists()
    assert "+ascend_mnist.use_npu()\n" in result.stdout


@pytest.mark.slow
def test_the_manuals_copy_trains_as_the_original_does(tmp_path):
    script = """
    import tensorflow.compat.v1 as tf
    tf.disable_v2_behavior()
    train_set = tf.data.Dataset.range(8).shuffle(8, seed=0).repeat().batch(4)
    x = tf.cast(train_set.make_one_shot_iterator().get_next(), tf.float32)
    with tf.device("/gpu:0"):
        w = tf.Variable(1.0)
        step = tf.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_mean((w * x) ** 2))
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
        session.run(w.initializer)
        for _ in range(3):
            session.run(step)
        print("w is", session.run(w))
    """
    write(tmp_path, {"my_project/train.py": textwrap.dedent(script)})
    (tmp_path / "cli.py").symlink_to(ROOT / "cli.py")
    options = {"cwd": tmp_path, "env": {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}}
    expected = run("python", "my_project/train.py", **options).stdout
    commands = [line for line in doc_commands("docs/npu.md") if "my_project" in line]
    output = run("bash", "-ec", "\n".join(commands), **options).stdout
    assert expected.startswith("w is 0.") and expected in output
    assert "drop_remainder=True" in output and "+with tf.device(None):" in output
