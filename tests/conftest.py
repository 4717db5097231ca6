import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from ascend_mnist.pictures.dataset import load_dataset
from ascend_mnist.pictures.formats import write_sprite
from ascend_mnist.runtime.startup import load_tensorflow
from tests.helpers import ROOT, call, cli, run

os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")  # as train does in its own process
load_tensorflow()
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mnist():
    return load_dataset()


@pytest.fixture(scope="session")
def small_data(mnist, tmp_path_factory):
    """A sprite pair that splits into 1,080 train, 120 validation and 240 test."""
    folder = tmp_path_factory.mktemp("small_data")
    write_sprite(folder, mnist.train.images[:1440], mnist.train.labels[:1440])
    return folder


@pytest.fixture(scope="session")
def short_run(small_data):
    """Flags for a run of 27 steps."""
    return ["--data", small_data, "--recipe", "quick", "--epochs", "3"]


@pytest.fixture(scope="session")
def small_model(short_run, tmp_path_factory):
    """The output folder of a short run. Read it only."""
    folder = tmp_path_factory.mktemp("small") / "saved_model"
    call("train", *short_run, "--output_dir", folder)
    return folder


@pytest.fixture
def model_copy(small_model, tmp_path):
    shutil.copytree(small_model, tmp_path / "saved_model")
    return tmp_path / "saved_model"


@pytest.fixture(scope="session")
def default_model(tmp_path_factory):
    """The output folder of a real `default` run. Read it only."""
    folder = tmp_path_factory.mktemp("default") / "saved_model"
    cli("train", "--output_dir", folder)
    return folder


@pytest.fixture
def clone(tmp_path):
    """The working tree as a fresh repository, in a folder with a space in its name."""
    folder = tmp_path / "a clone"
    for name in run("git", "ls-files", "-co", "--exclude-standard").stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = "-c user.name=test -c user.email=test@example.invalid"
    run("sh", "-c", f"git init -q && git add . && git {identity} commit -qm test", cwd=folder)
    return folder
