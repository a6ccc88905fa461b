import contextlib
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import zmq
import zmq.auth

from engine import UserError
from engine.messages import Gaze
from nodes import keys, publish
from tests.helpers import engine, in_namespaces, started, until, write_graph


def test_only_a_listed_key_subscribes_from_another_host_and_no_secret_is_stored(tmp_path):
    engine("keys", "station", cwd=tmp_path)
    keys.make(tmp_path / "analyst")
    keys.make(tmp_path / "stranger")
    settings = {"key": "station.key_secret", "subscribers": ["analyst.key"]}
    write_graph(tmp_path, "simulated", source={"readings": 1000, "speed": 20}, publish=settings)
    seen = json.loads(in_namespaces("-n", sys.executable, Path(__file__).with_name("two_subscribers.py"), cwd=tmp_path))
    assert seen["heard"] == {"none": 0, "stranger": 0, "analyst": "reading"}
    assert "A subscriber at 192.0.2.2 was refused" in seen["output"]

    secret = zmq.auth.load_certificate(tmp_path / "station.key_secret")[1]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "study").rglob("*") if path.is_file())
    assert b"station.key_secret" in stored
    assert not any(form in stored + seen["output"].encode() for form in (secret, zmq.utils.z85.decode(secret)))


def test_a_secret_is_for_its_owner_and_never_replaced(tmp_path):
    _, secret = keys.make(tmp_path / "new" / "a.b")
    assert secret.name == "a.b.key_secret"
    assert os.name == "nt" or secret.stat().st_mode & 0o077 == 0
    with pytest.raises(UserError, match="exists already"):
        keys.make(tmp_path / "new" / "a.b")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "tcp://192.0.2.1:5555"}, "engine keys NAME"),
        ({"address": "tcp://127.0.0.1.example.org:5555"}, "engine keys NAME"),
        ({"address": "5555"}, "Give one such as"),
        ({"key": "a.key_secret"}, "'subscribers' is empty"),
        ({"subscribers": ["a.key"]}, "'key' must be the path"),
        ({"key": "a.key", "subscribers": ["a.key"]}, "names a public key"),
        ({"key": "a.key_secret", "subscribers": ["a.key", "short.key"]}, "Entry 2 of 'subscribers'"),
        ({"key": "study/b.key_secret", "subscribers": ["a.key"]}, "studies get copied"),
        ({"key": "PASTED" + "x" * 34, "subscribers": ["a.key"]}, "'key' must be the path"),
    ],
)
def test_an_unsafe_set_up_is_refused_with_the_fix(tmp_path, settings, message):
    keys.make(tmp_path / "a")
    keys.make(tmp_path / "study" / "b")
    (tmp_path / "short.key").write_text('curve\n    public-key = "abc"\n')
    with contextlib.chdir(tmp_path), pytest.raises(UserError, match=message) as caught:
        publish.Publish(**settings).gather(type("Run", (), {"study": tmp_path / "study"}))
    assert "PASTED" not in str(caught.value)


def test_the_alarm_lasts_as_long_as_the_stall_and_nothing_is_skipped_meanwhile(monkeypatch):
    monkeypatch.setattr(publish, "PROBE_S", 0.05)
    said, sent = [], []
    node = started(publish.Publish(), "publish", notify=said.append)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.rcvhwm, socket.rcvtimeo = 1, 60_000
        socket.subscribe("")
        socket.connect(said[0].split()[-1])

        def send():
            sent.append(len(sent))
            node.process(Gaze(np.full(2000, float(sent[-1])), np.ones((2000, 1, 2))))
            node.idle()

        def drain():
            send()
            while not heard or heard[-1] < sent[-1]:
                heard.append(json.loads(socket.recv_multipart()[1])["t_s"][0])

        heard = []
        until(lambda: send() or (node.alarm_text and socket.poll(0)))
        until(lambda: drain() or not node.alarm_text)
    node.finish()
    assert heard == sent[-len(heard) :]
