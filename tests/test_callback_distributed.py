"""Real processes: several ranks over gloo on the loopback interface, and a run that is killed outright."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from lightning_runs import Fit, Model, assert_frozen_record, dataset, loader

import rational_info as ri

SCRIPT = Path(__file__).with_name("distributed_run.py")


def start(*arguments, **variables):
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | variables
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(*processes, status=0):
    try:
        for process in processes:
            output, _ = process.communicate(timeout=240)
            assert process.returncode == status, output
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("case", ["spawned", "forked"])
def test_the_parent_of_the_ranks_gets_the_record(case, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    finish(start(case, tmp_path, TMPDIR=str(temporary)))
    assert not list(temporary.glob("rational-info-*"))


def test_two_nodes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    variables = {"MASTER_PORT": port, "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    finish(*[start("on_a_node", tmp_path / node, tmp_path / "shared", NODE_RANK=node, **variables) for node in "01"])


def test_a_run_killed_while_it_writes_a_part(tmp_path):
    finish(start("killed", tmp_path), status=-signal.SIGKILL)
    assert ri.Record.load(tmp_path / "label_information/train").epochs.tolist() == [0, 1]
    resumed = Fit(tmp_path, "cpu", Model(), loader(shuffle=True), resume=tmp_path / "last.ckpt", max_epochs=4)
    record = ri.Record.load(tmp_path / "label_information/train")
    assert not resumed.doubts
    assert record.epochs.tolist() == [0, 1, 2, 3]
    assert_frozen_record(record, dataset())
