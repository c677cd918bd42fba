"""Checkpoints are durable, and a retained version is independent of the live checkpoint."""

import os
import stat

import pytest

from sail_strategies import SAILAutoPipeline
from sail_strategies.storage.versions import VersionStore

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs inode numbers and directory syncs")


@pytest.fixture
def synced_directories(monkeypatch):
    """Record, by inode, the entries that each directory had when it was last synced."""
    entries_by_inode = {}
    fsync = os.fsync

    def record_fsync(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            entries_by_inode[status.st_ino] = sorted(entry.name for entry in os.scandir(descriptor))

    monkeypatch.setattr(os, "fsync", record_fsync)
    return entries_by_inode


def test_save_syncs_the_directory_after_the_rename(tmp_path, synced_directories):
    output_directory = tmp_path / "new"
    SAILAutoPipeline().save_model(output_directory / "model.sail")
    assert synced_directories[output_directory.stat().st_ino] == ["model.sail"]
    assert synced_directories[tmp_path.stat().st_ino] == ["new"]


def test_retained_version_is_synced_and_survives_damage_to_the_checkpoint(tmp_path, synced_directories):
    checkpoint_path = tmp_path / "model.sail"
    model = SAILAutoPipeline()
    model.save_model(checkpoint_path, {"offset": 7})
    store = VersionStore(tmp_path)
    store.add_version(checkpoint_path, 1, model)
    assert synced_directories[(tmp_path / "versions").stat().st_ino] == ["1.json", "1.sail"]

    checkpoint_path.write_bytes(b"damaged in place")
    assert SAILAutoPipeline.load_model(store.get_model_path(1)).extras == {"offset": 7}
    assert store.get_model_path(1).stat().st_mode & 0o777 == 0o600
