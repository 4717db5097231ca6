"""Reads a folder of pictures. Their labels come from class folders, or from a list of names."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Dict, Iterable, List, Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.decode import is_picture
from ascend_mnist.pictures.stored import (
    LABEL_COLUMNS,
    ROW_NUMBERS,
    TABLE_SUFFIXES,
    Stored,
    as_labels,
    left_out,
    listed,
    read_table,
    split_of,
    without_split,
)

Folders = Dict[Path, List[Path]]  # each with the pictures anywhere within it
LEVELS = ("outer", "inner")  # values of --labels that say which folders are the classes
_FEWEST_LISTED = 10  # as many as training needs. A README may mention a few
_SPLIT_COLUMNS = re.compile(r"split|set|subset|usage|partition|data[ _]?set|划分")


def read_pictures(
    top: Path, files: Sequence[Path], labels: Path | None, class_names: Sequence[str] = ()
) -> Stored:
    """Labels the pictures among `files`. The result is empty if nothing gives them labels.

    `class_names` are a model's own. They settle which folders are classes.
    """
    pictures = sorted(filter(is_picture, files))
    level = labels.name if labels and labels.name in LEVELS and not labels.is_file() else None
    if labels and not level:
        stored, lists = _from_lists(_Index(top, pictures), labels)
    else:
        stored, lists = _from_folders(_find_classes(top, pictures, level, class_names)), []
    used = [*lists, *(path for paths in stored.pictures.values() for path in paths)]
    return replace(stored, left_out=[*stored.left_out, *unused_files(top, files, used)])


def unused_files(top: Path, files: Sequence[Path], used: Iterable[Path]) -> list[str]:
    """Names the files that are not used. A folder that is left out whole is named once."""
    used = set(used)
    in_use = {top} | {
        above for parent in {path.parent for path in used} for above in (parent / "_").parents
    }
    unused = [path for path in files if path not in used and not path.name.startswith(".")]

    def names(paths: list[Path]) -> list[str]:
        highest = {next(p for p in (path, *path.parents) if p.parent in in_use) for path in paths}
        ordered = sorted(highest, key=lambda path: (len(path.parts), path.is_file(), path))
        return [f"{path.relative_to(top).as_posix()}{'/' * path.is_dir()}" for path in ordered]

    pictures = [path for path in unused if is_picture(path)]
    others = [path for path in unused if not is_picture(path)]
    notes = left_out(f"{len(pictures):,} picture(s), in no class of a split", names(pictures))
    notes += left_out(f"{len(others):,} other file(s)", names(others))
    return notes


def _from_folders(splits: dict[str, Folders]) -> Stored:
    parents = {folder.parent for classes in splits.values() for folder in classes}
    names = {entry.name for parent in parents for entry in os.scandir(parent) if entry.is_dir()}
    return Stored(
        labels={
            split: np.array([folder.name for folder, paths in classes.items() for _ in paths])
            for split, classes in splits.items()
        },
        pictures={
            split: [path for paths in classes.values() for path in paths]
            for split, classes in splits.items()
        },
        class_folders=sorted(name for name in names if not name.startswith(".")),
    )


def _subfolders(folder: Path, pictures: list[Path]) -> Folders:
    depth = len(folder.parts)
    by_name: dict[str, list[Path]] = {}
    for picture in pictures:
        if len(picture.parts) > depth + 1:
            by_name.setdefault(picture.parts[depth], []).append(picture)
    return {folder / name: inside for name, inside in by_name.items()}


def _folders_in(folder: Path, pictures: list[Path], class_names: Sequence[str]) -> Folders:
    """Looks through a folder that stands alone, as an unpacked archive often has one."""
    folders = _subfolders(folder, pictures)
    if len(folders) == 1 and next(iter(folders)).name not in class_names:
        return _folders_in(*next(iter(folders.items())), class_names) or folders
    return folders


def _find_classes(
    top: Path, pictures: list[Path], level: str | None, class_names: Sequence[str]
) -> dict[str, Folders]:
    """Returns the class folders of each split, or asks if the tree can be read in two ways."""
    outer = _folders_in(top, pictures, class_names)
    inside = {folder: _subfolders(folder, paths) for folder, paths in outer.items()}
    inner = {folder: paths for each in inside.values() for folder, paths in each.items()}
    if level:
        return {"train": outer if level == "outer" else inner}
    if not outer:
        return {}
    named = _by_split(outer)
    if len(named) < 2 and all(inside.values()) and all(split_of(f.name) for f in inner):
        # cat/train/
        by_class = {folder: _by_split(each) for folder, each in inside.items()}
        splits: dict[str, Folders] = {}
        for folder, own_splits in by_class.items():
            for split, subfolder in own_splits.items():
                splits.setdefault(split, {})[folder] = inner[subfolder]
        return splits
    if all(folder.name in class_names for folder in outer):
        return {"train": outer}

    only_splits = all(split_of(folder.name) for folder in outer)
    if only_splits or (
        len(named) > 1 and "train" in named and inside[named["train"]]
    ):  # train/cat/
        found = {split: _folders_in(f, outer[f], class_names) for split, f in named.items()}
        return {split: classes for split, classes in found.items() if classes}
    if not _is_ambiguous(inside):
        return {"train": outer}
    if inner and all(folder.name in class_names for folder in inner):
        return {"train": inner}
    raise _which_level(top, outer, inner)


def _by_split(folders: Iterable[Path]) -> dict[str, Path]:
    """Chooses one folder for each split: train rather than train_old, and val rather than dev."""
    chosen: dict[str, Path] = {}
    for folder in sorted(folders, key=lambda f: ("ev" in f.name.lower(), len(f.name), f.name)):
        split = split_of(folder.name)
        if split:
            chosen.setdefault(split, folder)
    return chosen


def _is_ambiguous(inside: dict[Path, Folders]) -> bool:
    """Whether some of the outer folders may be splits, or batches, rather than classes."""
    inner = Counter(folder.name for each in inside.values() for folder in each)
    has_repeats = len(inner) > 1 and max(inner.values()) > 1
    has_split = any(split_of(folder.name) and each for folder, each in inside.items())
    names = [*inner, *(folder.name for folder in inside)]
    has_test = any(split_of(name) == "test" and not without_split(name) for name in names)
    return has_repeats or has_split or has_test


def _which_level(top: Path, outer: Folders, inner: Folders) -> InputError:
    choices = "".join(
        f"  --labels {level}    {listed(sorted({folder.name for folder in folders}))}\n"
        for level, folders in zip(LEVELS, (outer, inner))
        if folders
    )
    return InputError(
        f"Which folders in {top} are the classes? Run the command again with one of:\n{choices}"
        "If some are splits, arrange them as train/CLASS, val/CLASS and test/CLASS."
    )


class _Index:
    """Finds the picture that a list means: by the end of its path, with or without the suffix."""

    def __init__(self, top: Path, pictures: list[Path]) -> None:
        self.top = top
        self._by_ending: dict[str, list[Path]] = {}
        top_name = top.resolve().name
        for picture in pictures:
            parts = [top_name, *picture.parts[len(top.parts) :]]
            for start in range(len(parts)):
                ending = self._key("/".join(parts[start:]))
                for key in (ending, ending.rpartition(".")[0]):
                    self._by_ending.setdefault(key, []).append(picture)

    @staticmethod
    def _key(name: str) -> str:
        """Lists that were written on Windows or macOS differ in slashes, case and accents."""
        return unicodedata.normalize("NFC", name.replace("\\", "/")).lower()

    def find(self, name: str) -> list[Path]:
        """A path may start on another computer, but its last folder and its name must match."""
        parts = [part for part in self._key(name).split("/") if part not in ("", ".")]
        endings = ("/".join(parts[start:]) for start in range(max(1, len(parts) - 1)))
        return next((self._by_ending[each] for each in endings if each in self._by_ending), [])

    def choose(self, name: str, split: str) -> Path:
        """Tells train/1.jpg from test/1.jpg, and a.png from A.png."""
        found = self.find(name)
        found = [each for each in found if name.endswith((each.name, each.stem))] or found
        if len(found) > 1:
            found = [each for each in found if self.split_of(each) == split] or found
        if len(found) > 1:
            raise InputError(f"{name} could be {listed(found)}. Put its folder in the list.")
        return found[0]

    def split_of(self, picture: Path) -> str | None:
        folders = picture.parts[len(self.top.parts) : -1]
        return split_of(folders[0]) if folders else None


def find_list(top: Path, files: Sequence[Path]) -> Path | None:
    """Returns the one table at the top of a folder that names its training pictures."""
    index, lists = _Index(top, list(filter(is_picture, files))), []
    for table in sorted(f for f in files if f.parent == top and f.suffix.lower() in TABLE_SUFFIXES):
        with contextlib.suppress(InputError):  # given to --labels, it is refused with the reason
            rows = [row for row in read_table(table) if sum(map(bool, row)) > 1]
            if len({cell for row in rows for cell in row if index.find(cell)}) >= _FEWEST_LISTED:
                lists.append(table)
    lists = [each for each in lists if split_of(each.stem) == "train"] or lists
    if len(lists) > 1:
        choices = "".join(f"\n  --labels {shlex.quote(str(each))}" for each in lists)
        raise InputError(f"Several lists name the pictures in {top}. Add one of:{choices}")
    return lists[0] if lists else None


def _from_lists(index: _Index, labels: Path) -> tuple[Stored, list[Path]]:
    """Reads a list of pictures and labels. A training list brings those of the other splits."""
    tables = {labels: _read_list(index, labels)}
    if not tables[labels]:
        raise InputError(
            f"{labels} gives no picture in {index.top} a label. Each line needs the name of a "
            "file and its label, such as: images/1.jpg,cat"
        )
    if split_of(labels.stem) == "train":
        for other in sorted(labels.parent.iterdir()):
            is_sibling = without_split(other.name) == without_split(labels.name)
            if is_sibling and split_of(other.stem) in ("validation", "test"):
                tables[other] = _read_list(index, other)

    rows: dict[Path, tuple[str, str]] = {}
    missing = []
    for table, lines in tables.items():
        for name, label, stated in lines:
            if not index.find(name):
                missing.append(name)
                continue
            split = stated or split_of(table.stem)
            picture = index.choose(name, split or "train")
            row = (label, split or index.split_of(picture) or "train")
            if rows.setdefault(picture, row) != row:
                first, second = (f"{each[0]} ({each[1]})" for each in (rows[picture], row))
                raise InputError(f"{table} lists {name} again: as {first}, and as {second}.")

    # In order of name, so that sorting the list does not change the dataset.
    pictures = np.array(sorted(rows), object)
    values = as_labels([rows[picture][0] for picture in pictures])
    splits = np.array([rows[picture][1] for picture in pictures])
    stored = Stored(
        labels={split: values[splits == split] for split in sorted(set(splits.tolist()))},
        pictures={split: list(pictures[splits == split]) for split in sorted(set(splits.tolist()))},
        left_out=left_out(f"{len(missing):,} line(s) of the list, with no such picture", missing),
    )
    return stored, [index.top / os.path.relpath(each, index.top) for each in tables if tables[each]]


def _read_list(index: _Index, path: Path) -> list[tuple[str, str, str | None]]:
    """Returns the file name, the label and the split of each line that has a label."""
    rows = read_table(path)
    columns = range(len(rows[0]) if rows else 0)
    # Labels and row numbers can be the stems of pictures too, but of fewer, and with no suffix.
    found = [{row[column] for row in rows if index.find(row[column])} for column in columns]
    scores = [(sum(is_picture(Path(name)) for name in names), len(names)) for names in found]
    if len(columns) < 2 or not any(found):
        return []
    files = scores.index(max(scores))
    start = next(place for place, row in enumerate(rows) if row[files] in found[files])
    header = [cell.lower() for cell in rows[start - 1]] if start else []
    # A first line whose picture is gone is no header.
    if not header or is_picture(Path(header[files])) or header[files].isdecimal():
        header = [f"column {column + 1}" for column in columns]
    body = [row for place, row in enumerate(rows) if place >= start or is_picture(Path(row[files]))]

    others = [column for column in columns if column != files]
    splits = [column for column in others if _SPLIT_COLUMNS.fullmatch(header[column])]
    others = [column for column in others if column not in splits]
    if len(others) > 1:
        others = [column for column in others if not ROW_NUMBERS.fullmatch(header[column])]
    named = [column for column in others if LABEL_COLUMNS.fullmatch(header[column])]
    candidates = [column for column in named if header[column] == "label"] or named or others
    if not candidates:
        return []
    if len(candidates) > 1 or scores.count(max(scores)) > 1 + (
        scores[candidates[0]] == max(scores)
    ):
        raise InputError(
            f"Which column of {path} holds the labels? It has: {listed(header)}. "
            'Keep one column of file names, and call the column of labels "label" in a first line.'
        )

    lines = []
    for row in body:
        stated = row[splits[0]] if splits else ""
        if stated and not split_of(stated) and index.find(row[files]):
            raise InputError(f"{path} puts {row[files]} in {stated!r}. Use train, val or test.")
        if row[candidates[0]]:
            lines.append((row[files], row[candidates[0]], split_of(stated)))
    return lines
