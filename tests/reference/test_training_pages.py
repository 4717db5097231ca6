"""docs/training.md, run as it is written."""

import re
import shlex

import pytest

import ascend_mnist
from tests.helpers import ROOT, assert_whole, call, doc_blocks, doc_commands, make, manifest
from tests.reference.steps import stored_photos

PAGE = "docs/training.md"


@pytest.mark.slow
def test_the_commands(tmp_path, monkeypatch):
    photos = stored_photos(tmp_path).rename(tmp_path / "flowers")
    (photos / "2").rename(photos / "rose")
    (photos / "rose/1.png").rename(photos / "rose/1.jpg")
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    monkeypatch.chdir(tmp_path)
    printed = ""
    for command in doc_commands(PAGE):
        program, *words = shlex.split(command)
        if program == "make":
            printed += make("-f", ROOT / "Makefile", *words, cwd=tmp_path).stdout
        else:
            printed += call(*{"train.py": ["train"], "cli.py": []}[words[0]], *words[1:]).stdout
    assert len(re.findall(r"Test accuracy: 9[89]\.\d\d% of 10,000", printed)) == 2
    assert "flowers/rose/1.jpg: rose (" in printed
    assert "--input_shape=x_img:1,32,32,3" in printed
    assert_whole(tmp_path / "saved_model")


@pytest.mark.slow
@pytest.mark.every_tensorflow
def test_the_new_builder(short_run, tmp_path):
    (source,) = doc_blocks(PAGE, "python")
    (tmp_path / "mine.py").write_text(source)
    call("train", *short_run, "--model", tmp_path / "mine.py", "--output_dir", tmp_path / "model")
    assert manifest(tmp_path / "model")["test_accuracy"] > 0.8


def test_it_names_every_key_of_the_manifest_and_what_the_reference_imports(small_model):
    text = (ROOT / PAGE).read_text(encoding="utf-8")
    others = {"check", "kit", "load", "use_npu", "CommandError", "InputError"}
    names = {*manifest(small_model), *ascend_mnist.__all__} - others
    assert [name for name in names if f"`{name}`" not in text] == []
