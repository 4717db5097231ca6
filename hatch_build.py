"""Copies the reference into the wheel, so that `ascend-mnist train` works in any folder."""

from __future__ import annotations

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REFERENCE = ("Makefile", "cli.py", "train.py", "data", "export", "models", "scripts", "training")


class ReferenceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # an editable install uses the checkout's own files
            for name in REFERENCE:
                build_data["force_include"][name] = f"ascend_mnist/reference/{name}"
