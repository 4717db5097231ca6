"""What the recipes reach: real runs on all of MNIST."""

import pytest

from models import SMALL_BUILDERS
from tests.helpers import assert_whole, cli, manifest

pytestmark = pytest.mark.slow


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("model", SMALL_BUILDERS)
def test_quick(tmp_path, model):
    cli("train", "--model", model, "--recipe", "quick", "--output_dir", tmp_path)
    assert manifest(tmp_path)["test_images"] == 10_000
    assert manifest(tmp_path)["test_accuracy"] >= 0.988
    assert_whole(tmp_path)


def test_default(default_model):
    facts = manifest(default_model)
    assert facts["test_accuracy"] >= 0.994
    assert abs(facts["float16_simulation"]["test_accuracy"] - facts["test_accuracy"]) <= 0.0005
