"""Ends in which several things go wrong, or one thing in an odd order. Model-labelled."""

from tests.diagnosis.corpus.bugs import KEY, SHAPES, alone
from tests.diagnosis.corpus.launchers import WANDB, each
from tests.diagnosis.corpus.wordings import (
    BARRIER,
    ECC,
    HEARTBEATS,
    NO_GPUS,
    NOT_READY,
    NOTIFY,
    RETRIES,
    SIGTERM,
    STOPPED,
    bug,
    c10d,
    cuda,
    deleted,
    failed,
    hang,
    hardware,
    jax_fatal,
    nccl_error,
    nccl_warn,
    network,
    npu,
    peer_closed,
    raised,
    torchrun,
    victim,
    watchdog,
    xid,
)

LEAKED = (
    "resource_tracker.py:254: UserWarning: resource_tracker: There appear to be 21 leaked semaphore objects"
)
NO_STORE = "[rank1]:[W312 10:40:07.1 TCPStore.cpp:125] [c10d] recvValue failed: Failed to recv, got 0 bytes."
NOT_DESTROYED = (
    "[rank0]:[W312 10:40:07.1 ProcessGroupNCCL.cpp:1496] Warning: destroy_process_group() was not called"
)
PORT_DOWN = "NET/IB : mlx5_2:1 Got non-fatal async event: port error(10)"
FORK_SERVER = ["Process ForkServerProcess-2:", *raised("EOFError")]
BAR = " 42%|████▏     | 420/1000 [12:00<16:40,  1.72s/it, loss=0.41]"
NO_NVLS = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 401"
NO_QUEUE = "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_3:1, curr state INIT"
NO_LISTENER = "ncclOsSocketPollConnect: connect to 172.17.0.1<45123> returned Connection refused"
WRONG_DRIVER = NOT_READY.replace(
    "802: system not yet initialized", "803: system has unsupported display driver / cuda driver combination"
)


def one_of_three(*parts):
    return hardware(1, victim(0), failed(*parts, torchrun(1)), STOPPED)


def in_all(error):
    return bug(0, *(failed(error(rank), torchrun(rank), at=2000 + rank) for rank in range(3)))


def raised_in(file, message):
    return raised(f'  File "{file}", line 12, in check', "    raise RuntimeError(message)", message)


MIXED_FAULTS = {
    "NVLS can't be set up on one node": one_of_three(nccl_error(1, "cuda", NO_NVLS)),
    "one node's InfiniBand queue never connects": one_of_three(nccl_error(1, "system", NO_QUEUE)),
    "one node has the wrong driver": one_of_three(raised(WRONG_DRIVER, rank=1)),
    "ROCm sees no GPU in one pod": one_of_three(raised(NO_GPUS.replace("CUDA", "HIP"), rank=1)),
    "the program raises ECC as it got it": one_of_three(
        raised_in("/app/health.py", f"RuntimeError: CUDA error: {ECC}")
    ),
    "a library raises ECC in its own words": one_of_three(
        raised_in("/venv/lib/site-packages/apex/fused.py", f"RuntimeError: step failed: CUDA error: {ECC}")
    ),
    "a hang behind a progress bar": hang(
        1, failed(BAR + watchdog(0)[0], watchdog(0)[1:]), deleted(BAR, SIGTERM)
    ),
    "a hang, then warnings at exit": hang(1, failed(watchdog(0), LEAKED, WANDB), deleted(NO_STORE, SIGTERM)),
    "a hang with torchrun's tee": hang(
        1, failed(each("[default0]:", watchdog(0)[:10]), torchrun(0, -6)), STOPPED
    ),
    "a hang after an optional import failed": hang(
        1,
        failed(raised("ModuleNotFoundError: No module named 'apex'"), ["loading"] * 12, watchdog(0)),
        deleted(raised("ModuleNotFoundError: No module named 'apex'"), ["loading"] * 12, SIGTERM),
    ),
    "a hang whose rank has to be killed": hang(1, failed(watchdog(0)), deleted(SIGTERM[:1], code=137)),
    "two pods hang": hang(
        None, failed(watchdog(0)), STOPPED, STOPPED, failed(watchdog(3)), says="worker-1, pod"
    ),
    "a hang under HCCL, and its compilers' noise": hang(
        1,
        failed(npu("error code is 507048", NOTIFY, rank=0), FORK_SERVER, torchrun(0)),
        deleted(SIGTERM, FORK_SERVER),
    ),
    "a JAX barrier, then its peers' deaths": hang(
        None,
        failed(raised(BARRIER)),
        failed(jax_fatal(HEARTBEATS), code=134, at=2001),
        deleted(),
        says="worker-2",
    ),
    "a port goes down": network(
        None,
        failed(nccl_warn(PORT_DOWN), nccl_warn(RETRIES), nccl_error(0, "remote", RETRIES), torchrun(0)),
        failed(nccl_error(1, "remote", RETRIES), torchrun(1)),
    ),
    "ECC in a program that logs its exception": hardware(
        1, victim(0), failed(each("[2026-03-12 10:40:05][ERROR] ", cuda(ECC)), NOT_DESTROYED)
    ),
    "ECC in one rank of a pod whose others are stopped": hardware(
        0, failed(cuda(ECC, 0), raised("KeyboardInterrupt", rank=1), torchrun(0)), STOPPED
    ),
    "error 802 as a warning, and then no GPUs": hardware(
        1,
        STOPPED,
        failed(
            NOT_READY.replace("RuntimeError", "cuda/__init__.py:174: UserWarning"),
            raised(NO_GPUS),
            torchrun(1),
        ),
        STOPPED,
    ),
}

MIXED_BUGS = {
    "the program's RuntimeError holds a sample, unquoted": alone(
        raised_in("/app/data.py", f"RuntimeError: can't parse sample 17: it died with CUDA error: {ECC}")
    ),
    "NVLS can't be set up in any pod": in_all(lambda rank: nccl_error(rank, "cuda", NO_NVLS)),
    "NCCL uses the wrong interface": in_all(lambda rank: nccl_error(rank, "remote", NO_LISTENER)),
    "a culprit behind a progress bar": bug(
        1, victim(0), deleted(BAR + raised(KEY)[0], raised(KEY)[1:]), says=KEY
    ),
    "a culprit whose ranks lose the store": bug(
        1, victim(0), deleted(raised(SHAPES, rank=2), [NO_STORE] * 90), says=SHAPES
    ),
    "a culprit with the program's own class": bug(
        1, victim(0), deleted(raised("data.errors.BadShard: 17")), says="BadShard"
    ),
    "a culprit under Hydra": bug(
        1,
        victim(0),
        deleted("Error executing job with overrides: []", raised(KEY), "Set HYDRA_FULL_ERROR=1"),
        says=KEY,
    ),
    "a culprit that only logs a fatal error": bug(
        1, victim(0), deleted("CRITICAL:root:loss is NaN, exiting", code=3)
    ),
    "a culprit with wrong arguments": bug(
        1, victim(0), failed("train.py: error: unrecognized arguments: --lr", torchrun(1, 2))
    ),
    "a worker of a data loader is killed": bug(
        1,
        failed(watchdog(0)),
        deleted(raised("RuntimeError: DataLoader worker (pid 91) is killed by signal: Killed. ", rank=1)),
    ),
    "a full disk at a checkpoint": bug(
        0,
        deleted(raised("OSError: [Errno 28] No space left on device", rank=0)),
        failed(watchdog(1)),
        says="No space",
    ),
    "a failed check in XLA": bug(
        1,
        failed(jax_fatal(HEARTBEATS), code=134),
        deleted("F0312 10:40:01.1 70 shape_util.cc:1154] Check failed: ok", code=134),
    ),
    "a kernel's assertion before the watchdog's report": alone(
        ["Indexing.cu:1308: block: [4,0,0] Assertion `srcIndex < srcSelectDimSize` failed."] * 64,
        c10d(1, "watchdog terminated: CUDA error: device-side assert triggered"),
        torchrun(1, -6),
        xid(43),
    ),
    "a script prints ECC counters after an exception": alone(
        raised(KEY), "Volatile Uncorr. ECC: 2", "DRAM Uncorrectable : 2", xid(48), says=KEY
    ),
    "a chat log quotes a whole watchdog line": alone(
        f"user: '{c10d(0, 'Watchdog caught collective operation timeout')}'", code=2
    ),
    "two pods of three raise, and one loses them": bug(
        1, victim(0), deleted(raised(KEY, rank=1)), deleted(raised(KEY, rank=2)), says=KEY
    ),
    "a pod is told to stop by its own timeout command": bug(
        1, victim(0, at=2001), failed(SIGTERM, code=124), STOPPED
    ),
    "a bug in one pod, and ECC in a sample of its victim": bug(
        1, failed(f"CUDA error: {ECC}", peer_closed(0), at=1998), deleted(raised(KEY, rank=1)), says=KEY
    ),
}
