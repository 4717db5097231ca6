"""The installed package: its verbs and its API, in a project that has its own data/ and models/."""

import os
import re
import sys
import zipfile

import pytest

from tests.handwriting import photo, stroke
from tests.helpers import FROZEN, ROOT, call, run

pytestmark = pytest.mark.every_tensorflow
USERS_PROGRAM = """
import logging, os, sys, warnings
import numpy as np, tensorflow as tf, PIL.Image
import data.mine, models

layers = [tf.keras.layers.Dense(3), tf.keras.layers.Lambda(lambda x: x * 2)]
model = tf.keras.Sequential([tf.keras.Input((4,), name="x"), *layers])
x = np.ones((2, 4), np.float32)
expected = model.predict(x, verbose=0)

def settings():
    loggers = [logging.getLogger(name) for name in (None, "tensorflow", "absl")]
    return (
        list(sys.path), dict(os.environ), tf.executing_eagerly(), PIL.Image.MAX_IMAGE_PIXELS,
        [(logger.level, list(logger.handlers)) for logger in loggers], list(warnings.filters),
    )

before = settings()
print("start", flush=True)
import ascend_mnist
ascend_mnist.fix(model, "model.pb")
report = ascend_mnist.check("model.pb")
try:
    ascend_mnist.check("absent.pb")
except ascend_mnist.InputError as error:
    print(error)
assert isinstance(ascend_mnist.session_config(), tf.compat.v1.ConfigProto)
assert settings() == before, [(a, b) for a, b in zip(before, settings()) if a != b]
assert not report.errors and np.array_equal(model.predict(x, verbose=0), expected)

with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(open("model.pb", "rb").read()), name="")
    found = session.run(report.outputs[0].name + ":0", {"x:0": x})
np.testing.assert_allclose(found, expected, atol=1e-5)
"""


def test_importing_the_package_imports_nothing_heavy_and_changes_nothing():
    program = (
        "import os, sys; before = list(sys.path), dict(os.environ); import ascend_mnist\n"
        "assert before == (sys.path, dict(os.environ)); print(*sys.modules)"
    )
    modules = run(sys.executable, "-c", program).stdout.split()
    assert "ascend_mnist" in modules
    assert not {"tensorflow", "numpy", "PIL", "absl"}.intersection(modules)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git", "editable"])
def test_the_installed_package(clone, mnist, tmp_path, source):
    """Into a new environment that also sees this one's TensorFlow."""
    environment, work = tmp_path / "environment", tmp_path / "work"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(f"{sys.prefix}/{site.relative_to(environment)}")
    python = environment / "bin/python"
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    package = ["--editable", clone] if source == "editable" else [f"git+{clone.as_uri()}"]
    if source == "wheel":
        run(sys.executable, "-m", "compileall", "-q", "models", cwd=clone)
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        package = list(tmp_path.glob("*.whl"))
        names = zipfile.ZipFile(package[0]).namelist()
        assert "ascend_mnist/py.typed" in names
        assert not [name for name in names if name.endswith(".pyc")]
    run(*pip, "install", *package, cwd=tmp_path)
    if source == "editable":
        with (clone / "ascend_mnist/errors.py").open("a") as file:
            file.write("EDITED = True\n")
        run(python, "-c", "from ascend_mnist.errors import EDITED", cwd=tmp_path)
    else:
        added = sorted(re.sub("-.*", "-", name) for name in os.listdir(site) if name != "outer.pth")
        assert added == ["ascend_mnist", "ascend_mnist-"]  # so no second TensorFlow, either

    # With no __init__.py, a folder loses to any package of its name that is on the path.
    for name in ("data/mine.py", "models/__init__.py"):
        (work / name).parent.mkdir(parents=True)
        (work / name).touch()
    output = run(python, "-c", USERS_PROGRAM, cwd=work).stdout
    assert output.endswith("start\nabsent.pb does not exist.\n")

    def installed(*arguments):
        return run(environment / "bin/ascend-mnist", *arguments, cwd=work).stdout

    photo(stroke(mnist.validation.images[1]), 0.9).save(work / "zero.png")
    if source == "git":  # which builds the same wheel
        run("cp", "-r", ROOT / "tests/stored/format-1", work / "saved_model")
    else:
        assert "of 10,000 images" in installed("train", "--recipe", "quick", "--epochs", "0.1")
        assert installed("predict", "zero.png").startswith("zero.png: 0 ")
    assert "0 error(s)" in installed("check", f"saved_model/{FROZEN}")
    assert installed("atc", "--dry_run").startswith("atc --framework=3")
    if source == "wheel":
        installed("new", "my copy")
        assert_the_copy_trains_exports_and_converts(work / "my copy", python)


def assert_the_copy_trains_exports_and_converts(copy, python):
    builder = copy / "models/raw.py"
    builder.write_text(builder.read_text().replace("tf.nn.relu", "tf.nn.elu"))
    progress = run(python, "train.py", "--recipe=quick", "--epochs=0.1", cwd=copy).stderr
    assert "Left out" not in progress
    (copy / "saved_model" / FROZEN).unlink()
    run("make", "export", cwd=copy)
    assert b"Elu" in (copy / "saved_model" / FROZEN).read_bytes()
    converted = run("make", "-s", "atc", "SOC=Ascend310B4", "DRY_RUN=1", cwd=copy).stdout
    assert "--soc_version=Ascend310B4 --input_shape=x_img:1,28,28,1" in converted


def test_new_never_replaces_an_edited_file(tmp_path):
    for _ in range(2):
        call("new", tmp_path)
    (tmp_path / "models/raw.py").write_text("mine")
    assert "raw.py is in the way" in call("new", tmp_path, status=2).stderr
    assert (tmp_path / "models/raw.py").read_text() == "mine"
