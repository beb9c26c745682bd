"""The parts of which the corpus's logs are made, and its labels."""

from typing import NamedTuple


class End(NamedTuple):
    """How one pod ended. With no `at` it still ran when Volcano deleted it. With no lines it wasn't read."""

    lines: list[str] | None
    code: int = 1
    at: int | None = None


class Case(NamedTuple):
    """A gang's end, and its label: a code, or `bug`. `pod` is the index of the pod to name."""

    label: str
    pod: int | None
    ends: tuple[End, ...]
    #: What the report's first line has to say.
    says: str


def _flat(parts):
    steps = [f"step {step} loss={2 / step:.4f}" for step in range(1, 4)]
    return steps + [line for part in parts for line in ([part] if isinstance(part, str) else part)]


def failed(*parts, code=1, at=2000):
    return End(_flat(parts), code, at)


def deleted(*parts, code=143):
    return End(_flat(parts), code)


def bug(pod, *ends, says=""):
    return Case("bug", pod, ends, says)


def hardware(pod, *ends):
    return Case("hardware-fault", pod, ends, "")


def hang(pod, *ends, says=""):
    return Case("stalled", pod, ends, says)


def network(pod, *ends):
    return Case("peer-lost", pod, ends, "")


def raised(*message, rank=None, inside="/app/train.py"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "{inside}", line 88, in <module>',
        "    main()",
        '  File "/app/train.py", line 61, in main',
        "    loss = step(batch)",
        *message,
    ]
    return lines if rank is None else [f"[rank{rank}]: {line}" for line in lines]


def torchrun(rank, code=1, local=0):
    """What the launcher prints once a rank has died."""
    place = "site-packages/torch/distributed/elastic/multiprocessing"
    return [
        f"E0312 10:41:07.1 1 {place}/api.py:874] failed (exitcode: {code}) local_rank: {local} (pid: 70)",
        "Traceback (most recent call last):",
        '  File "/usr/local/bin/torchrun", line 8, in <module>',
        "    sys.exit(main())",
        f'  File "/usr/lib/{place}/errors/__init__.py", line 355, in wrapper',
        "    return f(*args, **kwargs)",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
        "=" * 60,
        "train.py FAILED",
        "-" * 60,
        "Root Cause (first observed failure):",
        "[0]:",
        f"  rank      : {rank} (local_rank: {local})",
        f"  exitcode  : {code} (pid: 70)",
        "  error_file: <N/A>",
        "=" * 60,
    ]


def c10d(rank, text, backend="NCCL"):
    place = f"[rank{rank}]:[E312 10:40:05.118204771 ProcessGroup{backend}.cpp:632]"
    return f"{place} [Rank {rank}] {text}"


def watchdog(*ranks, backend="NCCL"):
    """These ranks time out in a collective, and the first of them takes its pod down."""
    text = (
        f"Watchdog caught collective operation timeout: Work{backend}(SeqNum=4812, OpType=ALLREDUCE, "
        "Timeout(ms)=600000) ran for 600031 milliseconds before timing out."
    )
    return [
        *(c10d(rank, text, backend) for rank in ranks),
        c10d(ranks[0], "To avoid data inconsistency, we are taking the entire process down.", backend),
        "terminate called after throwing an instance of 'c10::DistBackendError'",
        f"  what():  [Rank {ranks[0]}] Process group watchdog thread terminated with exception: {text}",
        *(
            f"frame #{number}: <unknown function> + 0xdc253 (0x7f3a in libtorch_cuda.so)"
            for number in range(6)
        ),
        *torchrun(ranks[0], -6),
    ]


def nccl_warn(text, place="transport/net_ib.cc:2453"):
    return f"train-worker:70:412 [0] {place} NCCL WARN {text}"


def nccl_error(rank, kind, last_error):
    summary, meaning = {
        "remote": (
            "remote process exited or there was a network error",
            "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting.",
        ),
        "system": (
            "unhandled system error (run with NCCL_DEBUG=INFO for details)",
            "ncclSystemError: System call (e.g. socket, malloc) or external library call failed.",
        ),
        "cuda": (
            "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
            "ncclUnhandledCudaError: Call to CUDA function failed.",
        ),
        "usage": (
            "invalid usage (run with NCCL_DEBUG=WARN for details)",
            "ncclInvalidUsage: This usually reflects invalid usage of NCCL library.",
        ),
    }[kind]
    first = (
        f"torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, {summary}, NCCL version 2.27.3"
    )
    return raised(first, meaning, "Last error:", last_error, rank=rank)


def peer_closed(rank):
    return nccl_error(rank, "remote", "socketProgress: Connection closed by remote peer train-worker<41712>")


def victim(rank, at=1998):
    return failed(peer_closed(rank), torchrun(rank), at=at)


def cuda(words, rank=None):
    advice = "CUDA kernel errors might be asynchronously reported at some other API call."
    return raised(f"RuntimeError: CUDA error: {words}", advice, rank=rank)


def npu(words, *more, rank=None):
    first = f"RuntimeError: npuSynchronizeDevice:NPUStream.cpp:545 NPU function error: {words}"
    tag = "[ERROR] 2026-03-12-10:40:05 (PID:70, Device:0, RankID:0) ERR00100 PTA call acl api failed"
    return raised(first, tag, *more, rank=rank)


def jax_fatal(status):
    return (
        "F0312 10:40:05.594200 70 client.h:77] Terminating process because the JAX distributed service "
        f"detected fatal errors. This most likely indicates that another task died. absl::Status: {status}"
    )


def xid(code, text="pid=70, name=python"):
    return f"[81234.117209] NVRM: Xid (PCI:0000:3b:00): {code}, {text}"


ECC = "uncorrectable ECC error encountered"
SIGTERM = [
    "W0312 10:41:09.3 1 torch/distributed/elastic/agent/server/api.py:719] Received 15 death signal",
    "Traceback (most recent call last):",
    '  File "torch/distributed/elastic/multiprocessing/api.py", line 84, in _terminate_process_handler',
    "torch.distributed.elastic.multiprocessing.api.SignalException: Process 1 got signal: 15",
]
#: A pod that had nothing to do with it.
STOPPED = deleted(SIGTERM, code=1)
DURING = ["", "During handling of the above exception, another exception occurred:", ""]
NOTIFY = (
    "EI0002: [PID: 70] 2026-03-12-10:40:05.586.187 The wait execution of the Notify register times out. "
    "Reason: The Notify register has not received the Notify record from remote rank: [unknown]."
)
RETRIES = (
    "NET/IB: Got completion from peer 10.0.3.7<40312> with status=IBV_WC_RETRY_EXC_ERR(12) "
    "opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_2"
)
HEARTBEATS = "UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):"
BARRIER = "jaxlib._jax.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: sync_step::0."
SHUTDOWN = "INTERNAL: Shutdown barrier has failed."
NO_GPUS = "RuntimeError: No CUDA GPUs are available"
NOT_READY = (
    "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before "
    "calling NumCudaDevices() that might have already set an error? Error 802: system not yet initialized"
)
