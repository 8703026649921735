"""What a power cut, a copy that broke off, or a tidy user leaves of a checkpoint."""

import json
import os
import shutil
from pathlib import Path

import pytest

from mindgames.policies.folders import CHECKPOINT_MARKER, last_checkpoint, model_in
from mindgames.policies.manifest import write_manifest

SAMPLE = Path(__file__).parents[1] / "formats/trained.v1/run/checkpoints/checkpoint-2"


def zeroed(file):
    file.write_bytes(bytes(file.stat().st_size))


def holed(file):
    with file.open("r+b") as stream:
        stream.seek(50_000)
        stream.write(bytes(4096))


HARMS = {
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "zeroed": zeroed,
}


@pytest.fixture(params=["with digests", "without"])
def saved(request, tmp_path):
    for step in (2, 4):
        marker = shutil.copytree(SAMPLE, tmp_path / f"checkpoint-{step}") / CHECKPOINT_MARKER
        if request.param == "with digests":
            write_manifest(marker, json.loads(marker.read_text()))
    assert last_checkpoint(tmp_path).name == "checkpoint-4"
    return tmp_path


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "trainer_state.json", CHECKPOINT_MARKER])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(saved, name, harm):
    HARMS[harm](saved / "checkpoint-4" / name)
    assert last_checkpoint(saved).name == "checkpoint-2"
    played = 4 if name == "optimizer.pt" else 2  # playing one needs no optimiser
    assert model_in(str(saved)) == str(saved / f"checkpoint-{played}")


@pytest.mark.parametrize("saved", ["with digests"], indirect=True)
@pytest.mark.parametrize("harm", [holed, Path.unlink])
@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt"])
def test_digests_also_show_a_hole_and_a_missing_file(saved, name, harm):
    harm(saved / "checkpoint-4" / name)
    assert last_checkpoint(saved).name == "checkpoint-2"


def test_a_copy_or_an_edited_configuration_is_no_damage(saved, tmp_path_factory):
    copy = shutil.copytree(saved, tmp_path_factory.mktemp("copy") / "run")
    (copy / "checkpoint-4/config.json").write_text("{}")
    assert last_checkpoint(copy).name == "checkpoint-4"
