"""Writes the four formats again from the weights in the checkpoint."""

from __future__ import annotations

import ascend_mnist
from models import BUILDERS, builder_checksum


def main(argv: list[str]) -> int:
    parser = ascend_mnist.Flags("export", __doc__)
    parser.add("--model", help="a builder's name or .py file (default: the one that trained it)")
    flags = parser.parse(argv)

    with ascend_mnist.reopen_model(flags) as folder:
        builder = flags.model or folder.facts["model"]
        if not flags.model and builder not in BUILDERS:  # a manifest must not choose code to run
            raise ascend_mnist.InputError(
                f"The builder is {builder}. Name its file with --model, or with MODEL= for make."
            )
        folder.facts.update(model=builder, model_checksum=builder_checksum(builder))
        from export.formats import export  # late, as it imports TensorFlow

        export(folder, folder.read_weights(), builder, flags.soc_version)
    return 0
