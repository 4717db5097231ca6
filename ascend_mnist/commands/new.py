"""Writes a copy of the reference that trains, exports and converts on the installed toolkit."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from ascend_mnist.commands.command import new_parser, report
from ascend_mnist.commands.flags import local_path
from ascend_mnist.files.layout import REFERENCE
from ascend_mnist.files.writing import files_under, replace_folder

_FILES = ("cli.py", "train.py", "scripts/atc.sh")
_FOLDERS = ("data", "export", "models", "training")
_END_OF_MAKEFILE = "# `ascend-mnist new` copies this file down to here."


def main(argv: list[str]) -> int:
    parser = new_parser("new", __doc__)
    parser.add_argument("folder", type=local_path, help="where the copy goes")
    folder = parser.parse_args(argv).folder
    contents = _contents()

    def unchanged(folder: Path) -> list[Path]:
        present = [name for name in contents if (folder / name).is_file()]
        return [folder / name for name in present if (folder / name).read_bytes() == contents[name]]

    with replace_folder(folder, unchanged, names=list(contents)) as staging:
        for name, content in contents.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(content)
        (staging / "scripts/atc.sh").chmod(0o755)

    print(f"Wrote {folder}. Change a builder in its models/ folder, and then:")
    print(f"  cd {shlex.quote(str(folder))} && python train.py && make atc SOC=Ascend310B4")
    if (REFERENCE / "pyproject.toml").exists():
        report(f"The copy imports ascend_mnist: pip install {shlex.quote(str(REFERENCE))}")
    return 0


def _contents() -> dict[str, bytes]:
    inside = (f"{top}/{name}" for top in _FOLDERS for name in files_under(REFERENCE / top))
    names = [*_FILES, *(name for name in inside if "__pycache__" not in name)]
    contents = {name: (REFERENCE / name).read_bytes() for name in names}
    shared = (REFERENCE / "Makefile").read_text(encoding="utf-8").partition(_END_OF_MAKEFILE)[0]
    python = shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
    own = f"# The Python that has the toolkit.\nVENV_PYTHON := {python}\nTOOLKIT := 1\nsetup:\n"
    return {**contents, "Makefile": (shared + own).encode("utf-8", "surrogateescape")}
