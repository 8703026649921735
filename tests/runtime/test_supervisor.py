import signal
import sys

import psutil
import pytest

from mindgames.runtime.ports import free_port
from mindgames.runtime.supervisor import Child, RunFailed, supervise
from tests.training.running import MINDGAMES, Running, run

SERVE = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
CRASH = """
import sys
print("[rank1]: torch.OutOfMemoryError: CUDA out of memory")
print(*["torchrun's report"] * 50, "torch.distributed.ChildFailedError: ", sep="\\n")
sys.exit(1)
"""


def child(name, code, folder):
    return Child(name, [sys.executable, "-S", "-c", code], folder / f"{name}.log")


@pytest.mark.slow
def test_the_server_is_stopped_when_the_trainer_is_done(tmp_path):
    wait = f"import os, time\nwhile not os.path.getsize({str(tmp_path / 'server.log')!r}): time.sleep(0.05)"
    supervise([child("server", SERVE, tmp_path), child("trainer", wait, tmp_path)])
    assert not psutil.pid_exists(int((tmp_path / "server.log").read_text()))


@pytest.mark.parametrize(
    ("code", "shown"), [(CRASH, "CUDA out of memory$"), ("raise SystemExit('mindgames: the cause')", "^the cause\n")]
)
def test_a_failure_shows_the_lines_that_explain_it(code, shown, tmp_path):
    with pytest.raises(RunFailed, match=shown):
        supervise([child("trainer", code, tmp_path)])


@pytest.mark.slow
def test_finished_work_is_no_stall_and_a_stall_shows_the_stack(tmp_path):
    code = f"""
import pathlib, time
from mindgames.runtime import pulse
pulse.attend("the trainer")
for _ in range(40):
    pulse.beat()
    time.sleep(0.2)
pathlib.Path({str(tmp_path / "done")!r}).touch()
def all_reduce_for_ever():
    time.sleep(600)
all_reduce_for_ever()
"""
    stuck = Child("trainer", [sys.executable, "-c", code], tmp_path / "trainer.log")
    with pytest.raises(RunFailed, match=r"the trainer \(process \d+\), innermost.*\n.*in all_reduce_for_ever"):
        supervise([stuck], stall_minutes=0.1)
    assert (tmp_path / "done").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number", "status", "message"),
    [
        pytest.param("supervisor", signal.SIGINT, 130, "Stopped.", marks=pytest.mark.matrix),
        pytest.param("supervisor", signal.SIGTERM, 130, "Stopped.", marks=pytest.mark.matrix),
        ("supervisor", signal.SIGKILL, -9, ""),
        ("rollout", signal.SIGKILL, 1, "the rollout server was killed by signal 9"),
        pytest.param("rlhf", signal.SIGKILL, 1, "the trainer was killed by signal 9", marks=pytest.mark.matrix),
        ("rlhf", signal.SIGSTOP, 1, "nothing moved for 0.1 minutes"),
    ],
)
def test_a_fault_ends_the_real_server_and_trainer(victim, number, status, message, player, tmp_path):
    """These strike while both are starting. test_two_terminals.py and test_pipeline.py strike during training."""
    stall = 0.1 if number == signal.SIGSTOP else 60
    keys = ["--with", "evaluation.episodes=0", "--with", "warm_start.steps=0", "--with", f"stall_minutes={stall}"]
    argv = [*MINDGAMES, "train", "small-hanabi", "--model", player, "--gpus", "cpu:1+1", *keys]
    with Running(argv, tmp_path) as running:
        processes = {"supervisor": running.process, "rollout": running.child("rollout"), "rlhf": running.child("rlhf")}
        processes[victim].send_signal(number)
        assert message in running.finish(status, within=45)
        assert running.family >= {processes["rollout"], processes["rlhf"]}
        assert not running.survivors(within=20 if status == -9 else 0)


@pytest.mark.slow
def test_a_rank_that_a_signal_kills_is_named(tmp_path):
    rank = "if [ $RANK = 1 ]; then echo last words; kill -9 $BASHPID; fi; sleep 60"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={free_port()}"]
    with pytest.raises(RunFailed, match="(?s)lost its rank 1, which was killed by signal 9.*memory.*last words"):
        supervise([Child("trainer", [*torchrun, "--no_python", "bash", "-c", rank], tmp_path / "log")])


@pytest.mark.slow
def test_a_process_reads_its_own_stacks_without_a_signal(tmp_path):
    """In a new process, since faulthandler lists 100 threads at most and other tests leave more."""
    code = """
import os, pathlib
from mindgames.runtime import pulse
pathlib.Path(f"{os.getpid()}.stack").write_text("a server with no handler for the signal\\n")
def ask():
    print(pulse.stacks(pathlib.Path()))
ask()
"""
    assert " in ask\n" in run([sys.executable, "-c", code], tmp_path)
