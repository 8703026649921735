"""The printed batch script under a real SLURM: three nodes on loopback, with daemons and a key of the test's own."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from mindgames.runtime.ports import free_port
from tests.training.running import PATIENCE, Running, metrics, run
from tests.training.test_cluster import GAP, train_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.matrix,
    pytest.mark.timeout(3 * PATIENCE),
    pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid(), reason="needs root, and Debian's slurm-wlm"),
]

NODES = ("gpu01", "gpu02", "gpu03")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
AuthInfo=socket={home}/munge,cred_expire=10
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={home}
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm():
    """The variables by which SLURM's commands find it."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        (home := Path(name)).chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        lines = [CONFIG.format(host=host, port=free_port(), user=getpass.getuser(), home=home)]
        lines += [f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()}" for node in NODES]
        (home / "slurm.conf").write_text("\n".join(lines))
        run(["mungekey", "--keyfile", home / "key"], home)
        files = [f"--{option}={home / option}" for option in ("pid-file", "seed-file")]
        munge = ["munged", "--foreground", f"--key-file={home}/key", f"--socket={home}/munge", "--force", *files]
        stack.enter_context(Running(munge, home)).until((home / "munge").exists)
        variables = {"SLURM_CONF": home / "slurm.conf"}
        for daemon in (["slurmctld", "-D"], *(["slurmd", "-D", "-N", node] for node in NODES)):
            stack.enter_context(Running(daemon, home, **variables))
        while run(["sinfo", "--noheader", "--format=%D %t"], home, **variables).split() != ["3", "idle"]:
            time.sleep(1)
        yield variables
        run(["scancel", "--user", getpass.getuser()], home, **variables)


def test_the_script_saves_before_its_time_limit_and_goes_on_when_it_is_queued_again(slurm, qwen, tmp_path):
    def job():
        said = subprocess.run(["scontrol", "show", "job", "1"], env=os.environ | slurm, capture_output=True, text=True)
        return dict(word.partition("=")[::2] for word in said.stdout.split())

    def wait_for(condition):
        while not condition():
            assert job()["JobState"] not in ("FAILED", "TIMEOUT", "COMPLETED"), output.read_text()
            time.sleep(1)

    out, output = tmp_path / "out", tmp_path / "slurm-1.out"
    train = train_command(qwen, tmp_path, steps=100_000, save_every=100_000, evaluation={"episodes": 24}, keep_best=0)
    script = subprocess.check_output([*train, "--gpus=cpu", "--nodes=2+1", "--slurm"], cwd=tmp_path, text=True)
    (tmp_path / "job.sh").write_text(script)
    run(["sbatch", "--time=600", "job.sh"], tmp_path, **slurm, MASTER_ADDR="127.0.0.1")  # no DNS knows these nodes
    wait_for(lambda: metrics(out))

    minutes = int(time.time() - (tmp_path / "job.sh").stat().st_mtime) // 60
    run(["scontrol", "update", "job", "1", f"TimeLimit={minutes + 10}"], tmp_path, **slurm)  # so its end is near
    wait_for(lambda: job()["Restarts"] == "1")
    saved = metrics(out)
    assert output.read_text().count(f"Stopped as asked, with step {len(saved)} saved") == 3

    train_command(qwen, tmp_path, steps=len(saved) + 3, evaluation={"episodes": 24}, keep_best=0)
    run(["scontrol", "update", "job", "1", "TimeLimit=600"], tmp_path, **slurm)
    wait_for(lambda: job()["JobState"] == "COMPLETED")
    lines = metrics(out)
    assert lines[:-3] == saved and max(line["logprob_gap"] for line in lines) < GAP
    assert "paired change" in output.read_text()
    assert all("/v1/completions" in log.read_text() for log in out.glob("logs/evaluation_server*.log"))
    assert len(list(out.glob("logs/evaluation_server*.log"))) == 3
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(out) in " ".join(each.info["cmdline"] or ())]
