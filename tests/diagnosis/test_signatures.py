import re
from pathlib import Path

import pytest

from airflow_volcano.diagnosis.findings import UNKNOWN, read_last_lines
from airflow_volcano.diagnosis.signatures import SIGNATURES

LOGS = Path(__file__).parent / "logs"
PEER_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:685"
NCCL_TIMEOUT = (
    "[E321 02:07:08.4 ProcessGroupNCCL.cpp:607] [Rank 0] Watchdog caught collective operation timeout"
)
ECC = "CUDA error: uncorrectable ECC error encountered"
DURING = ["", "During handling of the above exception, another exception occurred:", ""]
BUG = "ValueError: bad batch"


def recorded(name):
    return (LOGS / f"{name}.txt").read_text().splitlines()


def traceback(*message, prefix="", source="step()", file="/app/train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 9, in main', f"    {source}"]
    return [prefix + line for line in (*lines, *message)]


def steps(count):
    return [f"step {number}" for number in range(count)]


def xid(code):
    return f"[8.1] NVRM: Xid (PCI:0000:3b:00): {code}, pid=12, name=python"


@pytest.mark.parametrize(
    ("run", "causes"),
    [
        ("exception", {"worker-1": "an exception"}),
        ("exception-two-processes", {"worker-0": "an exception"}),
        ("exception-error-file", {"master-0": "an exception"}),
        ("killed", {"master-0": "a process was killed (SIGKILL)"}),
        ("segfault", {"worker-0": "a segmentation fault"}),
        ("segfault-two-processes", {"master-0": "a segmentation fault"}),
        ("evicted", {}),
        ("hang", {}),
    ],
)
def test_in_a_real_run_every_pod_but_the_culprit_is_a_victim(run, causes):
    found = {path.stem: read_last_lines(recorded(f"{run}/{path.stem}")) for path in (LOGS / run).iterdir()}
    assert len(found) >= 2
    assert {pod: finding.name for pod, finding in found.items() if finding.role != "victim"} == causes
    assert not any(finding.hardware for finding in found.values())


def test_the_excerpt_is_the_process_s_own_traceback_and_not_torchrun_s():
    finding = read_last_lines(recorded("exception/worker-1"))
    assert finding.headline == BUG
    assert finding.excerpt == (
        "Traceback (most recent call last):",
        '  File "/app/train.py", line 30, in <module>',
        "    main()",
        '  File "/app/train.py", line 25, in main',
        "    dist.all_reduce(load_batch(step))",
        '  File "/app/train.py", line 11, in load_batch',
        '    raise ValueError("bad batch")',
        BUG,
    )


def test_torchrun_s_summary_supplies_a_traceback_that_has_scrolled_away():
    lines = recorded("exception-error-file/master-0")
    finding = read_last_lines(lines[lines.index(BUG) + 1 :])
    assert (finding.headline, finding.excerpt[-2]) == (BUG, '    raise ValueError("bad batch")')


def test_torchrun_s_own_error_says_only_that_a_process_failed():
    finding = read_last_lines(
        [line for line in recorded("exception/worker-1") if not line.startswith("[rank")]
    )
    assert (finding.name, finding.headline) == ("a process exited with no traceback", "")


def test_a_crash_is_shown_with_its_stack():
    excerpt = read_last_lines(recorded("segfault/worker-0")).excerpt
    assert excerpt[0] == "Fatal Python error: Segmentation fault"
    assert any("in load_batch" in line for line in excerpt)


def test_a_victim_that_crashes_on_its_way_out_is_still_a_victim():
    lines = [re.sub(r"(exitcode *: )1\b", r"\1-11", line) for line in recorded("exception/worker-0")]
    assert sum("-11" in line for line in lines) == 2
    assert read_last_lines(lines).role == "victim"


def test_a_crash_is_the_cause_though_torchrun_saw_its_victim_end_first():
    lines = recorded("segfault-two-processes/master-0")
    lines = [line.replace("(exitcode: -11) local_rank: 1", "(exitcode: 1) local_rank: 0") for line in lines]
    assert read_last_lines(lines).name == "a segmentation fault"


def test_a_long_traceback_keeps_its_end():
    frames = [line for depth in range(40) for line in (f'  File "a.py", line {depth}, in f', "    f()")]
    excerpt = read_last_lines(traceback(*frames, BUG)).excerpt
    assert len(excerpt) == 15
    assert (excerpt[1], *excerpt[-3:]) == ("  ...", *frames[-2:], BUG)


WORDINGS = {
    "uncorrectable GPU memory error (ECC)": [
        traceback(f"torch.AcceleratorError: {ECC}"),
        [f"[default0]:[rank12]:[E817 17:40:34.2 ProcessGroupNCCL.cpp:1515] watchdog terminated: {ECC}"],
        [*traceback("RuntimeError: cuDNN failed", prefix="[rank1]: "), f"[rank1]:[E817 1] watchdog: {ECC}"],
    ],
    "uncorrectable NVLink error": [
        traceback("RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution")
    ],
    "the GPU has fallen off the bus": [
        [*traceback("RuntimeError: CUDA error: unspecified launch failure"), xid(79)],
        ["Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"],
    ],
    "a GPU fault (Xid)": [[xid(48)], [xid(119)]],
    "/dev/shm is full": [
        [
            "ERROR: Unexpected bus error encountered in worker. "
            "This might be caused by insufficient shared memory (shm).",
            *traceback("RuntimeError: DataLoader worker (pid(s) 41) exited unexpectedly"),
        ],
        traceback(
            "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error",
            "Last error:",
            "Error while creating shared memory segment /dev/shm/nccl-Ewjreo (size 9637888)",
            prefix="[rank0]: ",
        ),
    ],
    "a device is out of memory": [
        traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."),
        traceback("jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying"),
    ],
    "an error in a CUDA kernel": [
        traceback("RuntimeError: CUDA error: device-side assert triggered"),
        [*traceback("RuntimeError: CUDA error: an illegal memory access was encountered"), xid(74)],
        traceback(
            "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
        ),
    ],
    "the fabric manager is not ready": [traceback("RuntimeError: CUDA error: system not yet initialized")],
    "an InfiniBand adapter failed": [["w:1:9 [0] NCCL WARN NET/IB : mlx5_0:1 async fatal event: port error"]],
    "the node's NVSwitches can't be used": [
        ["w:1:9 [0] NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152"]
    ],
    "an InfiniBand queue failed": [
        ["w:1:9 [0] NCCL WARN NET/IB : mlx5_0:1 async fatal event on CQ (0x7f): x"]
    ],
    "an Ascend device or its link failed": [traceback("RuntimeError: NPU function error: UCE ERROR.")],
    "a device is missing or can't be used": [["Failed to initialize NVML: Unknown Error"]],
    "a device failed at work": [traceback("RuntimeError: CUDA error: unspecified launch failure")],
    "a call to CUDA or NCCL failed": [traceback("RuntimeError: CUDA error: unknown error")],
    "NCCL was used wrongly": [traceback("RuntimeError: NCCL error", "ncclInvalidArgument: Invalid value")],
    "a task or a child process failed": [traceback("RuntimeError: The Inner error is reported as above.")],
    "a process exited with no traceback": [["api.py:826] failed (exitcode: 3) local_rank: 0"]],
    "saw that a peer's program had ended": [["F0312 1 client.h:77] INTERNAL: Shutdown barrier has failed."]],
    "an exception": [
        traceback("ConnectionResetError: [Errno 104] Connection reset by peer"),
        traceback(
            "torch.distributed.DistNetworkError: The server socket has failed to listen on any address"
        ),
        traceback("RuntimeError: [enforce fail at gloo/transport/tcp/pair.cc:446] op.preamble.length <= 8"),
        traceback("StopIteration"),
        [*traceback("RuntimeError: CUDA error: unspecified launch failure"), xid(13)],
        traceback("socket.timeout: timed out"),
        traceback("AssertionError: expected NVLink and ECC to be on"),
        traceback(BUG, source=f'log("{ECC}")'),
        [*traceback(BUG), xid(79)],
        ['  File "/app/train.py", line 1', "    def", "       ^", "SyntaxError: invalid syntax"],
    ],
    "a segmentation fault": [
        ["run.sh: line 3:    12 Segmentation fault      (core dumped) ./train"],
        ["mpirun noticed that process rank 1 with PID 0 on node w exited on signal 11 (Segmentation fault)."],
    ],
    "a bus error": [["Bus error (core dumped)"]],
    "a process was killed (SIGKILL)": [["mpirun noticed that process rank 1 exited on signal 9 (Killed)."]],
    "lost its connection to a peer": [
        traceback(
            "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1970",
            "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting.",
        ),
        traceback(
            "tensorflow.python.framework.errors_impl.AbortedError: Graph execution error:",
            "",
            "Collective ops is aborted by: cluster check alive failed",
        ),
        traceback("HorovodInternalError: Horovod has been shut down.", prefix="[1,0]<stderr>:"),
        ["ORTE has lost communication with a remote daemon."],
    ],
    "timed out waiting for a peer": [
        [NCCL_TIMEOUT, *["frame #0: c10::Error"] * 99, "api.py:826] failed (exitcode: -6) local_rank: 0"],
        traceback("torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0"),
    ],
    "never met all its peers": [
        traceback("torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients."),
    ],
    "was told to stop": [traceback("KeyboardInterrupt")],
}


@pytest.mark.parametrize(("name", "lines"), [(name, log) for name, logs in WORDINGS.items() for log in logs])
def test_each_wording_gets_its_signature(name, lines):
    finding = read_last_lines([*steps(3), *lines])
    assert finding.name == name
    assert finding.hardware == bool(re.search("ECC|NVLink|off the bus|Xid|fabric|adapter|Ascend", name))


def test_every_signature_has_an_example():
    assert {signature.name for signature in SIGNATURES} == set(WORDINGS)


@pytest.mark.parametrize(
    "line",
    [
        "",
        xid(13),
        xid(31),
        xid(43),
        xid(480),
        "NCCL INFO Channel 00 : 0 -> 1 via P2P/NVLink",
        "Volatile Uncorr. ECC errors: 0",
        "CUDA is available; halving the batch after CUDA out of memory",
        "Error: 0.03",
        "W1226 07:17:51.545000 1 api.py:1028] Sending process 13 closing signal SIGTERM",
    ],
)
def test_a_mere_mention_is_no_finding(line):
    assert read_last_lines([line]) == UNKNOWN


@pytest.mark.parametrize("prefixes", [("[rank0]: ", "[rank1]: "), ("[default0]:", "[default1]:"), ("", "")])
@pytest.mark.parametrize("order", [1, -1])
def test_the_cause_wins_among_interleaved_processes(prefixes, order):
    both = [traceback(PEER_CLOSED, prefix=prefixes[0]), traceback(BUG, prefix=prefixes[1])][::order]
    finding = read_last_lines([line for pair in zip(*both, strict=True) for line in pair])
    assert (finding.role, finding.headline) == ("cause", BUG)
    if prefixes[0]:
        assert finding.excerpt == tuple(traceback(BUG))


def test_a_traceback_is_found_behind_a_progress_bar_and_colours():
    header, *rest = traceback(f"\x1b[1;35m{BUG}\x1b[0m", prefix="[rank0]: ")
    lines = ["\r 5%|#   | 5/100" * 500 + header, *rest]
    assert read_last_lines(lines).excerpt == tuple(traceback(BUG))


@pytest.mark.parametrize("error", [BUG, f"RuntimeError: {ECC}"])
@pytest.mark.parametrize(
    ("after", "role"),
    [
        (steps(50), "unknown"),
        ([*steps(10), *traceback(PEER_CLOSED)], "victim"),
        ([*steps(10), NCCL_TIMEOUT], "victim"),
        ([*steps(10), *[f"wandb: metric {number}" for number in range(99)]], "cause"),
    ],
)
def test_an_error_that_the_program_survived_is_not_the_cause(error, after, role):
    assert read_last_lines([*traceback(error), *after]).role == role


def test_an_uncaught_exception_stands_however_long_other_ranks_go_on():
    assert read_last_lines([*traceback(BUG, prefix="[rank1]: "), *steps(200)]).headline == BUG


def test_an_exception_that_torchrun_restarted_from_is_not_the_cause():
    failed = "E1226 07:16:04.796000 1 api.py:1002] failed (exitcode: 1) local_rank: 0 (pid: 11)"
    lines = [*traceback(BUG, prefix="[rank1]: "), failed, *steps(50), *recorded("evicted/master-0")]
    assert read_last_lines(lines).name == "was told to stop"


def test_being_stopped_afterwards_does_not_excuse_an_error_of_nccl_s():
    stopped = "W1226 07:19:50.1 1 torch/distributed/elastic/agent/server/api.py:7] Received 15 death signal"
    assert read_last_lines([*traceback("RuntimeError: NCCL error: invalid usage"), stopped]).role == "cause"


@pytest.mark.parametrize("opening", ["Exception ignored in: <function __del__>", "Exception in thread pin:"])
def test_what_python_prints_and_ignores_is_not_the_cause(opening):
    ignored = [opening, *traceback("EOFError"), *DURING, *traceback("OSError: handle is closed")]
    assert read_last_lines([*traceback(PEER_CLOSED), *ignored]).role == "victim"


@pytest.mark.parametrize(
    ("first", "second", "role", "headline"),
    [
        (PEER_CLOSED, "RuntimeError: training failed", "victim", PEER_CLOSED),
        (BUG, PEER_CLOSED, "cause", BUG),
        ("KeyError: 'x'", BUG, "cause", BUG),
        (f"RuntimeError: {ECC}", "RuntimeError: training failed", "cause", f"RuntimeError: {ECC}"),
    ],
)
def test_a_chain_of_exceptions_is_judged_by_its_root(first, second, role, headline):
    finding = read_last_lines([*traceback(first), *DURING, *traceback(second)])
    assert (finding.role, finding.headline) == (role, headline)


def test_what_pytorch_caught_on_the_way_to_a_lost_peer_is_not_the_program_s():
    root = traceback("OSError: no route", file="/lib/torch/distributed/elastic/rendezvous/utils.py")
    assert read_last_lines([*root, *DURING, *traceback("RendezvousConnectionError: failed")]).role == "victim"


def test_an_exception_group_is_judged_by_its_members():
    lines = [
        "  + Exception Group Traceback (most recent call last):",
        "  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)",
        "  +-+---------------- 1 ----------------",
        *traceback(BUG, prefix="    | "),
    ]
    assert read_last_lines(lines).headline == BUG


@pytest.mark.parametrize("piece", ["a.", "Aa", " ", "[", "gloo/transport/", "NCCL WARN ", "NVRM: Xid ("])
def test_huge_repetitive_lines_are_read_to_the_end(piece):
    assert read_last_lines([*traceback(), *[piece * 20_000 + "!"] * 20, BUG]).headline == BUG
