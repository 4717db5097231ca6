"""Times each command and API call as a whole process, on a small input and on a large one."""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, measure

_ROOT = Path(__file__).resolve().parents[1]
_OURS = "saved_model/whole_graph/saved_model.pb"
_CHIP = "--soc_version Ascend310B4"
_PHOTOS = "--source photos --mean 127.5 --std 127.5"
_FIX_LIVE = "import ascend_mnist, keras; ascend_mnist.fix(keras.applications.{}, 'live.pb')"

# In order, as each uses what the earlier ones wrote. A line that starts with `import` is Python.
JOBS = {
    "Importing the package": "import ascend_mnist",
    "Importing TensorFlow, for comparison": "import tensorflow",
    "`train`, `quick` on MNIST": "train --recipe quick",
    "`train`, `quick` on 320 photos at 64x64": (
        "train --recipe quick --data photos --image_size 64 --output_dir mine"
    ),
    "`export`": "export",
    "`predict`, 1 photo": "predict photos/0/0.jpg",
    "`predict`, 320 photos": "predict photos",
    "`fix`, our SavedModel": "fix saved_model/trainsaver --output small.pb",
    "`fix`, ResNet50V2 as `.keras`": "fix resnet.keras --output resnet.pb",
    "`ascend_mnist.fix`, building a MobileNet too": _FIX_LIVE.format("MobileNet(weights=None)"),
    "`ascend_mnist.fix`, building a ResNet50V2 too": _FIX_LIVE.format("ResNet50V2(weights=None)"),
    "`check`, our graph": f"check {_OURS}",
    "`check`, ResNet50V2": f"check resnet.pb {_CHIP}",
    "`ascend_mnist.check`, ResNet50V2": "import ascend_mnist; ascend_mnist.check('resnet.pb')",
    "`bins`, 10,000 digits": "bins --output_dir digits",
    "`infer`, 10,000 digits": "infer --input_dir digits --output_dir cpu",
    "`compare`, 10,000 files": "compare cpu cpu",
    "`precision`, 10,000 digits": f"precision {_OURS} --input_dir digits",
    "`kit`, our graph": f"kit {_OURS} {_CHIP} --output_dir kit",
    "`bins`, 32 photos": f"bins --graph resnet.pb {_PHOTOS} --count 32 --output_dir inputs",
    "`infer`, ResNet50V2 on those": "infer --graph resnet.pb --input_dir inputs --output_dir out",
    "`precision`, ResNet50V2 on those": f"precision resnet.pb --input_dir inputs {_CHIP}",
    "`kit`, ResNet50V2 on those": f"kit resnet.pb {_PHOTOS} --count 32 {_CHIP} --output_dir big",
    "`kit`, from ResNet50V2's `.keras`": (
        f"kit resnet.keras {_PHOTOS} --count 32 {_CHIP} --output_dir direct"
    ),
    "`fix`, a small detector": "fix detector --output d.pb",
    "`bins`, 32 photos for it": f"bins --graph d.pb {_PHOTOS} --count 32 --output_dir d_in",
    "`infer`, the detector": "infer --graph d.pb --input_dir d_in --output_dir d_out",
    "`precision`, the detector": f"precision d.pb --input_dir d_in {_CHIP}",
    "`kit`, from the detector's SavedModel": (
        f"kit detector {_PHOTOS} --count 32 {_CHIP} --output_dir d_kit"
    ),
    "`kit`, from a `.keras` of DistilBERT's size, 8 sentences": (
        f"kit transformer.keras --source sentences.npz {_CHIP} --output_dir t_kit"
    ),
    "`explain`, a log of 100,000 lines": "explain atc.log",
    "`migrate`, 1 script": "migrate scripts/0.py --output_dir one",
    "`migrate`, 1,000 scripts of 50 lines": "migrate scripts --output_dir all",
}


def run_job(job: str, checkout: Path, folder: Path) -> Cost:
    words = ["-c", job] if job.startswith("import") else [checkout / "cli.py", *job.split()]
    return measure(sys.executable, *words, cwd=folder, PYTHONPATH=str(checkout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="an older checkout, to time beside this one")
    parser.add_argument("--rounds", type=int, default=2, help="of each job. The fastest counts")
    flags = parser.parse_args()
    release = flags.release
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "release")
        ours.mkdir()
        measure(sys.executable, "-m", "benchmarks.inputs", cwd=ours, PYTHONPATH=str(_ROOT))
        theirs.mkdir()
        for path in ours.iterdir():
            (theirs / path.name).symlink_to(path)

        columns = ["Job", "Seconds", "MB", *(["Release, s", "Release, MB"] if release else [])]
        print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        for name, job in JOBS.items():
            runs: dict[Path, list[Cost]] = {ours: [], theirs: []}
            for _ in range(flags.rounds):
                runs[ours].append(run_job(job, _ROOT, ours))
                if release:
                    with contextlib.suppress(SystemExit):  # a job that it lacks gets empty cells
                        runs[theirs].append(run_job(job, release.resolve(), theirs))
            fastest = [min(each, key=lambda cost: cost.seconds) for each in runs.values() if each]
            cells = [f"{cost.seconds:.2f} | {cost.megabytes:,.0f}" for cost in fastest]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        calls = measure(sys.executable, "-m", "benchmarks.calls", cwd=ours, PYTHONPATH=str(_ROOT))
        print(calls.output)


if __name__ == "__main__":
    main()
