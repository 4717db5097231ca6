"""The flags that the reference leaves to the toolkit: the data, the device and the output."""

from __future__ import annotations

import argparse
from typing import Any

from ascend_mnist.chips import DEFAULT_SOC_VERSION, find_chip
from ascend_mnist.commands import flags
from ascend_mnist.commands.command import new_parser, number, positive_int
from ascend_mnist.files import layout


class Flags:
    """The parser of "train" or "export". It adds the flags that the toolkit reads to your own."""

    number = staticmethod(number)  # makes a flag's `type`, which checks its value

    def __init__(self, command: str, description: str | None) -> None:
        self._parser, self._trains = new_parser(command, description), command == "train"

    def add(self, *names: str, **options: Any) -> None:
        """Adds a flag, as argparse's `add_argument` does."""
        self._parser.add_argument(*names, **options)

    def parse(self, argv: list[str]) -> argparse.Namespace:
        flags.add_data_flag(self._parser)
        flags.add_labels_flag(self._parser)
        self.add(
            "--output_dir",
            "--train_url",
            type=flags.local_path,
            default=layout.DEFAULT_OUTPUT_DIR,
            help="the model's folder (default: %(default)s)",
        )
        self.add(
            "--soc_version",
            default=DEFAULT_SOC_VERSION,
            help="the chip to check the frozen graph for (default: %(default)s)",
        )
        if self._trains:
            flags.add_image_size_flag(self._parser)
            flags.add_preparation_flags(self._parser, "smooth")
            flags.add_device_flags(self._parser)
            self.add("--cards", type=positive_int, help="how many NPUs share each batch")
            self.add(
                "--resume",
                action="store_true",
                help="carry on an interrupted run with its own recipe, or else say what differs",
            )
        parsed = flags.parse_with_platform_flags(self._parser, argv)
        find_chip(parsed.soc_version)  # so that a mistake does not wait for the export
        return parsed
