"""What must reach the disk, and in which order. No test can cut the power, so these watch the system calls."""

import errno
import os
import sys
import threading
from pathlib import Path

import pytest

from engine import UserError
from engine.runtime import session
from engine.study import disk, spare
from engine.study.appender import Appender
from engine.study.paths import create_study, journal_path, write_whole

posix = pytest.mark.skipif(os.name == "nt", reason="Windows syncs no folder, and has no fcntl")


@posix
def test_a_file_is_synced_before_it_gets_its_name_and_each_new_name_after(tmp_path, monkeypatch):
    study, synced = tmp_path / "new" / "study", []
    path = journal_path(study, "s")
    monkeypatch.setattr(disk, "sync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    create_study(study)
    session.lock(study, "s", "owner")
    assert {inode for inode, _ in synced} == {f.stat().st_ino for f in (tmp_path, study.parent, study, study / "open")}
    synced.clear()
    write_whole(path, b"whole")
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


@posix
@pytest.mark.parametrize(("refusal", "calls"), [(None, ["full"]), (errno.ENOTSUP, ["full", "fsync"])])
def test_a_simulated_macos_is_asked_to_empty_the_drives_own_memory(monkeypatch, refusal, calls):
    made = []

    def fcntl(descriptor, command):
        made.append({51: "full"}[command])
        if refusal:
            raise OSError(refusal, "a network share")

    with monkeypatch.context() as patch:
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", fcntl)
        patch.setattr(os, "fsync", lambda _: made.append("fsync"))
        patch.setattr(sys, "platform", "darwin")
        disk.sync(1)
    assert made == calls


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path):
    write_whole(path := tmp_path / "ł.json", b"old")
    with path.open("rb") as file:
        threading.Timer(0.1, file.close).start()
        write_whole(path, b"new", patience_s=60)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new"]


def test_input_that_a_disk_took_and_then_dropped_comes_back_from_the_spare_file(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    create_study(study := tmp_path / "study")
    write_whole(path := journal_path(study, "s"), b"header ")
    appender, sync, failures = Appender(study, "s"), disk.sync, []

    def failing(descriptor):
        if failures:
            raise failures.pop()
        sync(descriptor)

    monkeypatch.setattr(disk, "sync", failing)
    for word in b"one ", b"two ", b"three":
        failures += [OSError(errno.EIO, "Input/output error")] * (word == b"two ")
        appender.add(word)
        assert appender.write() and appender.secure()
    assert "Input/output error" in appender.trouble()
    with pytest.raises(UserError, match="waits in"):
        appender.close()
    path.write_bytes(b"header one \0\0")
    spare.take_up(study, "s")
    assert path.read_bytes() == b"header one two three"
    assert not list(tmp_path.rglob("*.spare"))
