"""Runs the commands of both READMEs, in a fresh clone."""

import os
import shlex
import shutil
import sys

import numpy as np
import PIL
import pytest
from PIL import Image

from tests.handwriting import photo, stroke
from tests.helpers import assert_whole, doc_blocks, doc_commands, manifest, run
from tests.standins.acl_board import Board
from tests.standins.cann import install_cann

pytestmark = pytest.mark.slow
# Red is a cat, and blue is a dog.
SAVE_MODEL = """
import numpy as np
from tensorflow import keras
layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")]
model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
model.set_weights([np.array([[9, 0], [0, 0], [0, 9]]), np.zeros(2)])
model.save("model.keras")
"""


def write_photos(folder, colours):
    random = np.random.RandomState(0)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for index in range(20):
            pixels = random.randint(0, 100, (30 + index, 40, 3)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.jpg")


@pytest.fixture
def follow(clone, tmp_path):
    """The tests' own environment stands in for the one that `make setup` installs."""
    (clone / ".venv").symlink_to(sys.prefix)
    os.utime(clone / "requirements/run.txt", (0, 0))
    install_cann(tmp_path / "Ascend")
    board = Board(tmp_path / "board", packages=(np, PIL))

    def follow(page):
        printed = ""
        for line in doc_commands(page):
            if line.startswith(("bash kit/", "python3 kit/")):
                result = board.run("bash", "-ec", f"cd {shlex.quote(str(clone))}; {line}")
            else:
                env = {"HOME": tmp_path, "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
                result = run("bash", "-ec", line, cwd=clone, env=env)
            printed += result.stdout + result.stderr
        return printed

    return follow


@pytest.mark.parametrize("page", ["README.md", "README.zh-CN.md"])
def test_the_three_ways_in(page, follow, clone, mnist):
    photo(stroke(mnist.validation.images[0]), 0.9).save(clone / "my_digit.png")
    write_photos(clone / "photos", {"cat": (150, 0, 0), "dog": (0, 0, 150)})
    shutil.copy(clone / "photos/dog/0.jpg", clone / "photo.jpg")
    program = "\n".join([SAVE_MODEL, *doc_blocks(page, "python")])
    assert run(sys.executable, "-c", program, cwd=clone).stdout == "dog\n"
    shutil.rmtree(clone / "kit")
    printed = follow(page)
    assert "Wrote output/hand_write.om for Ascend310B4" in printed
    assert "\nPASS" in printed and "as rank 0 of 8. Nothing to report" in printed
    assert "photo.jpg: dog (" in printed and "model.om on Ascend310" in printed
    assert ("my_digit.png: 5 (" in printed) == (page == "README.zh-CN.md")
    assert manifest(clone / "saved_model")["model"] == "keras_seq"
    assert_whole(clone / "saved_model")
