"""scripts/atc.sh and `make atc`, against the stand-in."""

import hashlib
import json
import os
import shlex
import shutil
import sys

import pytest
import tensorflow.compat.v1 as tf

from ascend_mnist.commands import clean
from tests.graphs import build, save, weights
from tests.helpers import FROZEN, ROOT, call, cli, doc_commands, make, run
from tests.standins.cann import GENERATIONS, install_cann

STORED = ROOT / "tests/stored"


@pytest.fixture
def work(tmp_path):
    """A folder with an awkward name, which holds only the script and our graph."""
    folder = tmp_path / "my models (2) é"
    (folder / "saved_model/whole_graph").mkdir(parents=True)
    shutil.copy(STORED / "format-1" / FROZEN, folder / "saved_model" / FROZEN)
    shutil.copy(STORED / "format-1/manifest.json", folder / "saved_model")
    shutil.copy(ROOT / "scripts/atc.sh", folder)
    return folder


@pytest.fixture
def home(tmp_path):
    install_cann(tmp_path / "home/Ascend")
    return {"HOME": tmp_path / "home"}


@pytest.fixture
def atc(work, home):
    def convert(*flags, status=0, **env):
        return run("bash", "atc.sh", *flags, cwd=work, env={**home, **env}, status=status)

    return convert


@pytest.fixture
def checkout(work):
    shutil.copy(ROOT / "Makefile", work)
    for name in ("scripts", "cli.py", "requirements"):
        (work / name).symlink_to(ROOT / name)
    return work


def om(work, name="hand_write.om"):
    return json.loads((work / "output" / name).read_text())


def save_fixed(path, function, shape):
    """A graph with its flags beside it."""
    call("fix", save(build(function, shape), path.with_name("in.pb")), "--output", path)


def test_converts_with_the_defaults_and_leaves_no_other_files(atc, work):
    assert atc().stdout == "Wrote output/hand_write.om for Ascend310\n"
    flags = om(work)
    assert (flags["framework"], flags["soc_version"]) == ("3", "Ascend310")
    assert (flags["input_shape"], flags["outputs"]) == ("x_img:1,28,28,1", ["prediction:0"])
    assert sorted(os.listdir(work)) == ["atc.sh", "output", "saved_model"]
    assert len(os.listdir(work / "output")) == 3
    assert "ATC run success" in (work / "output/hand_write.atc.log").read_text()
    record = om(work, "hand_write.om.json")
    graph = (work / "saved_model" / FROZEN).read_bytes()
    assert record["graph_sha256"] == hashlib.sha256(graph).hexdigest()
    assert record["soc_version"] == "Ascend310"


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("found_by", ["HOME", "ASCEND_HOME_PATH"])
def test_finds_each_generation_of_cann(work, tmp_path, generation, found_by):
    root = tmp_path / "other place/Ascend"
    install_cann(root, generation)
    toolkit = root / ("cann" if generation == "cann" else "ascend-toolkit/latest")
    env = {"HOME": tmp_path, found_by: root.parent if found_by == "HOME" else toolkit}
    run("bash", "atc.sh", cwd=work, env=env)
    assert om(work)["soc_version"] == "Ascend310"


def test_prefers_an_atc_that_is_already_set_up(atc, work, home, tmp_path):
    (home["HOME"] / "Ascend/cann/set_env.sh").write_text("exit 9")
    atc(PATH=f"{install_cann(tmp_path / 'own')}:{os.environ['PATH']}", ASCEND_OPP_PATH="opp")
    assert om(work)["framework"] == "3"


def test_keeps_a_virtual_environment_from_atc(atc, work, tmp_path):
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/pyvenv.cfg").touch()
    (tmp_path / "env/bin/python3").symlink_to(sys.executable)
    atc(PATH=f"{tmp_path}/env/bin:{os.environ['PATH']}")
    assert not om(work)["python"].startswith(str(tmp_path))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--batch 8", {"input_shape": "x_img:8,28,28,1"}),
        ("--batch=1,4", {"input_shape": "x_img:-1,28,28,1", "dynamic_batch_size": "1,4"}),
        ("--dynamic_batch_size=1,4", {"input_shape": "x_img:-1,28,28,1"}),
        ("--soc_version Ascend310P3 --log debug", {"soc_version": "Ascend310P3", "log": "debug"}),
        ("--input_shape x_img:5,28,28,1", {"input_shape": "x_img:5,28,28,1"}),
        ("--output output/hand_write.om", {"framework": "3"}),
    ],
)
def test_flags_reach_atc(atc, work, flags, expected):
    atc(*flags.split())
    assert expected.items() <= om(work).items()


def test_a_shape_comes_from_a_record_of_this_very_graph(atc, work):
    save_fixed(work / "mine.pb", tf.nn.relu, [None, 32, 24, 3])
    atc("--model=mine.pb", "--batch=2")
    assert om(work, "mine.om")["input_shape"] == "x:2,32,24,3"
    for graph in (work / "mine.pb", work / "saved_model" / FROZEN):
        save(build(tf.tanh, [None, 5]), graph)
        assert "Give the shape with --input_shape" in atc("--model", graph, status=2).stderr


def save_with_table(path):
    """A scalar in front, a batch, and an input that has no batch."""
    with tf.Graph().as_default() as graph:
        scale, x = (
            tf.placeholder(tf.float32, [], "scale"),
            tf.placeholder(tf.float32, [None, 5], "x"),
        )
        tf.multiply(scale, x @ tf.placeholder(tf.float32, [5, 3], "table"), "y")
    path.with_name("in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    call("fix", path.with_name("in.pb"), "--output", path)


@pytest.mark.parametrize("given", ["", "table:5,3;x:1,5", "table:5,3;scale:;x:-1,5"])
def test_the_inputs_keep_the_graphs_order_and_only_a_batch_takes_the_batch(atc, work, given):
    save_with_table(work / "mine.pb")
    atc("--model=mine.pb", "--batch=4", *([f"--input_shape={given}"] if given else []))
    inputs = [(each["name"], each["shape"]) for each in om(work, "mine.om")["inputs"]]
    assert inputs == [("scale", []), ("x", [4, 5]), ("table", [5, 3])]


def test_with_no_record_only_minus_one_is_a_batch(atc):
    flags = ["--model=absent.pb", "--batch=4", "--dry_run", "--input_shape"]
    assert "=x:4,8;table:5,3;n:" in atc(*flags, "x:-1,8;table:5,3;n:").stdout
    assert "write -1" in atc(*flags, "x:1,8;table:5,3", status=2).stderr


def test_each_model_folder_has_its_own_name(atc, work):
    shutil.copytree(work / "saved_model", work / "flowers")
    atc()
    atc(f"--model=flowers/{FROZEN}", "--batch=2")
    assert om(work, "flowers.om")["input_shape"] == "x_img:2,28,28,1"
    assert om(work)["input_shape"] == "x_img:1,28,28,1"


@pytest.mark.parametrize(("gigabytes", "compilers"), [(4, ["1", "1"]), (16, [None, None])])
def test_a_small_board_gets_one_compiler(atc, work, tmp_path, gigabytes, compilers):
    answers = f"#!/bin/sh\n[ $1 = PAGESIZE ] && echo 4096 || echo {gigabytes * 2**18}\n"
    (tmp_path / "getconf").write_text(answers)
    (tmp_path / "getconf").chmod(0o755)
    atc(PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert om(work)["compilers"] == compilers


def test_the_next_run_clears_up_after_a_kill_between_a_model_and_its_record(atc, work):
    atc()
    (work / "output/.hand_write.om.partial").mkdir()
    (work / "output/hand_write.om.json").rename(
        work / "output/.hand_write.om.partial/hand_write.om.json"
    )
    atc("--batch=2")
    assert len(os.listdir(work / "output")) == 3


@pytest.mark.parametrize(
    ("given", "suggested"),
    [
        ("310B4", "Ascend310B4?"),
        ("ASCEND310P3", "Ascend310P3?"),
        ("Ascend310B", "Ascend310B1 or Ascend310B2 or Ascend310B3 or Ascend310B4?"),
        ("910b", "Ascend910B1 or Ascend910B2 or"),
    ],
)
def test_a_wrong_chip_name_gets_the_right_one(given, suggested):
    assert f"Did you mean {suggested}" in cli("atc", f"--soc_version={given}", status=2).stderr


def test_a_new_chip_name_is_left_to_atc(tmp_path):
    for flags in (["--soc_version=Ascend910", "--no_check"], ["--soc_version=Ascend610"]):
        assert f"{flags[0]} " in cli("atc", *flags, "--dry_run", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("shape", "picture_format", "layout"),
    [
        ([None, 28, 20, 1], "YUV400_U8", None),
        ([None, 28, 20, 3], "RGB888_U8", None),
        ([None, 3, 28, 20], "RGB888_U8", "NCHW"),
    ],
)
def test_aipp_scales_on_the_chip(atc, work, shape, picture_format, layout):
    def convolve(x):
        return tf.nn.conv2d(
            x, weights(1, 1, min(shape[1:]), 2), 1, "SAME", data_format=layout or "NHWC"
        )

    save_fixed(work / "hand_write.pb", convolve, shape)
    atc("--aipp", "--model=hand_write.pb")
    config = dict(line.strip().split(": ") for line in om(work)["aipp"].splitlines()[1:-1])
    assert (config["input_format"], config["src_image_size_w"]) == (picture_format, "20")
    scales = [float(value) for key, value in config.items() if key.startswith("var_reci")]
    assert scales == pytest.approx([1 / 255] * min(shape[1:]))
    assert om(work).get("input_format") == layout


def test_aipp_takes_a_config(atc, work):
    config = "aipp_op {\n aipp_mode: static\n input_format: YUV400_U8\n mean_chn_0: 33\n}\n"
    (work / "my inputs.cfg").write_text(config)
    atc("--aipp", "my inputs.cfg")
    assert om(work)["aipp"] == config
    assert om(work, "hand_write.om.json")["aipp"] is True


@pytest.mark.parametrize("folder", ["awkward", "plain"])
def test_paths_in_other_flags_are_meant_from_the_users_folder(work, home, tmp_path, folder):
    here = work if folder == "awkward" else tmp_path
    names = ["keep_dtype", "op_precision_mode", "customize_dtypes", "raw_ge_options"]
    for name in names:
        (here / name).write_text(f"the text of {name}")
    (here / "bank").mkdir()
    (here / "debug").mkdir()  # no path, though a flag has that value
    script = ["bash", work / "atc.sh", "--model", work / "saved_model" / FROZEN]
    flags = [f"--{name}={name}" for name in names]
    run(*script, *flags, "--op_bank_path=bank", "--log=debug", cwd=here, env=home)
    assert om(here)["files"] == {name: f"the text of {name}" for name in names}
    assert om(here)["log"] == "debug"
    run(*script, "--mode=3", "--check_report=report.json", cwd=here, env=home)
    assert json.loads((here / "report.json").read_text()) == {"result": "success"}


def test_a_report_that_atc_writes_where_it_runs_is_kept(atc, work):
    result = atc("--mode=3")
    (report,) = work.glob("output/*/check_result.json")
    assert f"reports are in output/{report.parent.name}" in result.stderr


def test_external_weights_stay_beside_each_model_that_needs_them(atc, work):
    def weight_files():
        return {path.read_bytes() for path in work.glob("output/weight/*")}

    ours, other = work / "saved_model" / FROZEN, save(build(tf.tanh, [1, 2]), work / "other.pb")
    assert "output/weight beside it" in atc("--external_weight=1").stdout
    atc("--external_weight=1", "--model=other.pb", "--input_shape=x:1,2")
    assert weight_files() == {ours.read_bytes(), other.read_bytes()}
    atc()
    assert weight_files() == {other.read_bytes()}
    (work / "output/weight/theirs").write_bytes(b"theirs")
    clean.main(work / "none", work / "output")
    assert weight_files() == {b"theirs"}


@pytest.mark.parametrize("fault", [{"STANDIN_FAILS_LATE": 1}, {"STANDIN_SUFFIX": ".none"}])
def test_a_failure_leaves_the_old_model_and_says_so(atc, work, fault):
    atc()
    before = om(work), om(work, "hand_write.om.json")
    result = atc("--batch=2", status=1, **fault)
    assert "output/hand_write.om is the old one" in result.stderr
    assert (om(work), om(work, "hand_write.om.json")) == before


def test_a_success_removes_our_model_under_the_other_name(atc, work):
    atc()
    atc(STANDIN_SUFFIX="_linux_x86_64.om")
    assert [path.name for path in work.glob("output/*.om")] == ["hand_write_linux_x86_64.om"]
    atc()
    assert [path.name for path in work.glob("output/*.om")] == ["hand_write.om"]


@pytest.mark.parametrize("name", ["hand_write.om", "hand_write.om.json", "hand_write.atc.log"])
def test_someone_elses_file_is_never_replaced(atc, work, name):
    (work / "output").mkdir()
    (work / "output" / name).write_text("theirs")
    assert f"output/{name} is in the way" in atc(status=2).stderr
    assert {path.name: path.read_text() for path in work.glob("output/*")} == {name: "theirs"}


def test_a_model_with_a_record_of_format_1_is_still_ours(atc, work):
    shutil.copytree(STORED / "om-format-1", work / "output")
    atc("--batch=2")
    assert om(work)["input_shape"] == "x_img:2,28,28,1"
    shutil.copytree(STORED / "om-format-1", work / "old")
    clean.main(work / "none", work / "old")
    assert not (work / "old").exists()


def test_another_graph_gets_a_model_of_its_own_name(atc, work):
    atc()
    save(build(tf.tanh, [1, 2]), work / "mine.v2.pb")
    atc("--model=mine.v2.pb", "--input_shape=x:1,2")
    assert om(work, "mine.v2.om")["input_shape"] == "x:1,2"
    assert om(work)["input_shape"] == "x_img:1,28,28,1"


def test_without_cann_it_says_where_it_looked_and_what_it_would_run(atc, work, tmp_path):
    message = atc(status=1, HOME=tmp_path).stderr
    assert f"{tmp_path}/Ascend/cann/set_env.sh" in message
    assert "Install Huawei's CANN toolkit" in message
    assert "atc --framework=3 --model=saved_model/whole_graph/saved_model.pb" in message
    assert not (work / "output").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--batch=0"], "one size or a list"),
        (["--batch=1,"], "one size or a list"),
        (["--soc_version=a b"], "not a chip name"),
        (["--framework=5"], "--framework=3"),
        (["x.pb"], "--model=x.pb"),
        (["--model=no"], "no is not a file"),
        (["--keep_dtype=no"], "no is not a file"),
        (["--aipp", "--input_shape=x_img:1,784"], "one grey or colour picture"),
    ],
)
def test_an_unusable_call_is_refused(atc, work, flags, words):
    assert words in atc(*flags, status=2).stderr
    assert not list(work.glob("output/*.om"))


def test_make_passes_its_settings(checkout, home):
    (checkout / "keep.cfg").write_text("prediction\n")
    settings = ["SOC=Ascend310B1", "BATCH=1,2", "PRECISION=allow_mix_precision", "AIPP=1"]
    make("atc", *settings, "KEEP_DTYPE=keep.cfg", "ATC_FLAGS=--log=info", cwd=checkout, env=home)
    expected = {"soc_version": "Ascend310B1", "dynamic_batch_size": "1,2", "log": "info"}
    assert {**expected, "precision_mode": "allow_mix_precision"}.items() <= om(checkout).items()
    assert "YUV400_U8" in om(checkout)["aipp"]
    assert om(checkout)["kept"] == ["prediction"]


def test_users_text_stays_text(checkout):
    graph, shape = "it's $(touch a) `touch b`; touch c.pb", "a:1,2;b:$(touch${IFS}d)"
    result = make("atc", "DRY_RUN=1", f"GRAPH={graph}", f"INPUT_SHAPE={shape}", cwd=checkout)
    assert {f"--model={graph}", f"--input_shape={shape}"} <= set(shlex.split(result.stdout))
    assert not [*checkout.glob("?"), *checkout.glob("c.pb"), *checkout.glob("output")]


def save_two_heads(path):
    """Channels first, two inputs, and a last node with two tensors."""
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None, 3, 6, 5], "x")
        y = tf.nn.conv2d(x / 2, weights(1, 1, 3, 2), 1, "SAME", data_format="NCHW")
        tf.add(y, tf.placeholder(tf.float32, [None, 2, 6, 5], "shift"), "boxes")
        tf.nn.top_k(y, 2, name="best")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def test_make_runs_the_command_that_check_prints(checkout, home, monkeypatch):
    save_two_heads(checkout / "their graph.pb")
    monkeypatch.chdir(checkout)
    flags = ["--soc_version=Ascend310P3", "--input_shape=shift:1,2,6,5"]
    report = json.loads(call("check", "their graph.pb", "--json", *flags).stdout)
    settings = ["GRAPH=their graph.pb", "SOC=Ascend310P3", "INPUT_SHAPE=shift:1,2,6,5"]
    make("atc", *settings, cwd=checkout, env=home)
    assert (checkout / "output/their graph.atc.log").read_text().split("\n")[0] == report["command"]
    model = om(checkout, "their graph.om")
    assert (model["input_format"], model["outputs"]) == ("NCHW", ["boxes:0", "best:0"])
    assert [each["name"] for each in report["outputs"]] == ["boxes", "best"]
    for each in (model, report):
        assert [end["name"] for end in each["inputs"]] == ["x", "shift"]


@pytest.mark.slow
def test_in_a_checkout_the_script_asks_check_and_a_batch_covers_every_input(work, home):
    (work / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/atc.sh", work / "scripts")
    (work / "cli.py").symlink_to(ROOT / "cli.py")
    (work / ".venv/bin").mkdir(parents=True)
    (work / ".venv/run.installed").touch()
    (work / ".venv/bin/python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (work / ".venv/bin/python").chmod(0o755)
    save_two_heads(work / "two.pb")
    flags = ["--model=two.pb", "--input_shape=x:1,3,6,5", "--batch=4"]
    run("bash", "scripts/atc.sh", *flags, cwd=work, env=home)
    model = om(work, "two.om")
    assert (model["input_format"], model["outputs"]) == ("NCHW", ["boxes:0", "best:0"])
    assert model["input_shape"] == "x:4,3,6,5;shift:4,2,6,5"


@pytest.mark.slow
def test_an_unknown_op_is_named_before_atc_starts_and_explained_after(work, home):
    graph = build(tf.nn.relu)
    graph["y"].op = "Mystery"
    flags = ["atc", "--model", save(graph, work / "odd.pb")]
    message = cli(*flags, cwd=work, env=home, status=1).stderr
    assert "does not know the op Mystery" in message
    assert "ATC start working" not in message
    message = cli(*flags, "--no_check", cwd=work, env=home, status=1).stderr
    assert "Cause: atc does not know an op" in message
    assert "Node: y (Mystery)" in message


@pytest.mark.slow
def test_a_shape_that_does_not_fit_the_graph_never_reaches_atc(work, home):
    path = save(build(tf.nn.relu, [None, 8, 8, 3]), work / "g.pb")
    result = cli("atc", "--model", path, "--input_shape=x:1,3,8,8", cwd=work, env=home, status=2)
    assert "was built for [?, 8, 8, 3]" in result.stderr
    assert not (work / "output").exists()


@pytest.mark.slow
def test_the_commands_of_the_manual(checkout, home):
    save(build(tf.nn.relu, [None, 8, 8, 3]), checkout / "model.pb")
    (checkout / "keep.cfg").write_text("Relu\n")
    for program, *words in map(shlex.split, doc_commands("docs/converting.md")):
        if program == "make":
            make(*words, cwd=checkout, env=home)
        else:
            run(sys.executable if program == "python" else program, *words, cwd=checkout, env=home)
    assert om(checkout)["soc_version"] == om(checkout, "model.om")["soc_version"] == "Ascend310B4"
