"""Gangs that their own program ended, each with lines that point elsewhere. Model-labelled."""

from tests.diagnosis.corpus.wordings import (
    BARRIER,
    DURING,
    ECC,
    HEARTBEATS,
    NO_GPUS,
    NOT_READY,
    NOTIFY,
    RETRIES,
    SHUTDOWN,
    SIGTERM,
    STOPPED,
    End,
    bug,
    c10d,
    cuda,
    deleted,
    failed,
    jax_fatal,
    nccl_error,
    nccl_warn,
    npu,
    peer_closed,
    raised,
    torchrun,
    victim,
    watchdog,
    xid,
)

KEY = "KeyError: 'labels'"
SHAPES = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x512 and 768x768)"
NO_MASTER = (
    "torch.distributed.DistNetworkError: The client socket has timed out after 900000ms while trying to "
    "connect to (localhost, 29500)."
)


def alone(*parts, says="", code=1):
    """The second pod of three ends like this, and Volcano stops the others."""
    return bug(1, STOPPED, failed(*parts, code=code), STOPPED, says=says)


BUGS = {
    "a sample mentions ECC": alone(f"sample 17: my GPU says CUDA error: {ECC}, help", raised(KEY), says=KEY),
    "a sample holds a whole ECC traceback": alone("prompt:", cuda(ECC), "answer:", raised(KEY), says=KEY),
    "a sample mentions ECC, then shapes differ": alone(
        f"RuntimeError: CUDA error: {ECC}", raised(SHAPES), says=SHAPES
    ),
    "a setting names ECC": alone(
        "retry_on = ['CUDA_ERROR_ECC_UNCORRECTABLE']", raised(KEY, rank=1), says=KEY
    ),
    "a setting names ECC, then a plain exit": alone(
        "CUDA_ERROR_ECC_UNCORRECTABLE=fatal", "loss is NaN", code=3
    ),
    "a sample quotes NCCL, then a plain exit": alone(
        '{"text": "NCCL WARN NET/IB : mlx5_0:1 async fatal event: local catastrophic error"}',
        "bad row",
        code=2,
    ),
    "the missing key is an error's name": alone(
        raised("KeyError: 'cudaErrorECCUncorrectable'"), says="KeyError"
    ),
    "an assertion mentions ECC": alone(
        raised(f"AssertionError: no label for CUDA error: {ECC}"), says="Assertion"
    ),
    "the program's own error quotes ECC": alone(
        raised(f"RuntimeError: unknown class '{ECC}'"), says="unknown class"
    ),
    "a setting names Ascend's errors": alone(
        "recover_from: UCE ERROR, HCCS LINK ERROR", raised(KEY), says=KEY
    ),
    "an old Xid before a segfault": alone(
        xid(79), "Segmentation fault (core dumped)", code=139, says="Segmentation"
    ),
    "an old Xid after a segfault": alone(torchrun(1, -11), xid(48), says="exitcode"),
    "an old Xid after an exception": alone(raised(KEY, rank=1), torchrun(1), xid(94), says=KEY),
    "an old Xid at the start, then a plain exit": alone(
        xid(74), "checking the data", "no manifest found", code=2
    ),
    "an old Xid after a wrong device": alone(
        cuda("invalid device ordinal", 1), torchrun(1), xid(119), says="ordinal"
    ),
    "an old Xid in a victim's pod": bug(
        1, failed(peer_closed(0), torchrun(0), xid(48), at=1998), deleted(raised(KEY, rank=1)), says=KEY
    ),
    "a launch failure with the program's Xid": alone(
        cuda("unspecified launch failure", 1), xid(13), says="launch"
    ),
    "an assert in a kernel, then NCCL fails": bug(
        1,
        victim(0),
        failed(
            cuda("device-side assert triggered", 2),
            nccl_error(3, "cuda", "Cuda failure 719 'unspecified launch failure'"),
        ),
        STOPPED,
        says="device-side assert",
    ),
    "no GPU in any pod": bug(
        0, *[failed(raised(NO_GPUS), torchrun(rank)) for rank in range(3)], says="No CUDA"
    ),
    "no GPU in any pod, and one is slower": bug(
        0, failed(raised(NO_GPUS)), deleted(raised(NO_GPUS)), STOPPED, STOPPED, STOPPED, says="No CUDA"
    ),
    "no GPU in the only pod": bug(0, failed(raised(NO_GPUS)), says="No CUDA"),
    "a launch failure in every pod": bug(
        0, *[failed(cuda("unspecified launch failure", rank)) for rank in range(4)]
    ),
    "error 802 in every pod": bug(
        0, *[failed(raised(NOT_READY)) for _ in range(3)], says="cudaGetDeviceCount"
    ),
    "a slow culprit among victims": bug(
        2, victim(0), victim(1), deleted(raised(KEY, rank=2), SIGTERM), says=KEY
    ),
    "a culprit that hangs on its way out": bug(
        1, failed(watchdog(0)), deleted(raised(KEY, rank=1)), says=KEY
    ),
    "a culprit among its own pod's timeouts": bug(
        1, failed(watchdog(0, 1)), failed(raised(SHAPES, rank=3), watchdog(2), at=2003), says=SHAPES
    ),
    "a culprit that loses its peers while it cleans up": bug(
        1,
        victim(0),
        failed(raised(KEY, rank=1), [f"[rank1]: {line}" for line in DURING], peer_closed(1)),
        says=KEY,
    ),
    "a rank calls sys.exit beside its victims": bug(
        1, victim(0), failed("loss is NaN, stopping", peer_closed(3), torchrun(2, 3))
    ),
    "a rank calls sys.exit, and its launcher is slow": bug(
        1, victim(0), deleted("loss is NaN", torchrun(1)[:1])
    ),
    "a pod exits with no word among victims": bug(1, victim(0), failed("loss is NaN", code=4), victim(2)),
    "a rank runs out of data early": bug(0, failed(watchdog(0)), failed("epoch done", code=0, at=1700)),
    "a deleted pod had crashed": bug(1, victim(0), deleted(code=139), says="code 139"),
    "the culprit's log is lost": bug(0, victim(0), End(None)),
    "a download loses its connection": alone(
        raised("redis.exceptions.ConnectionError: Connection closed by peer")
    ),
    "a retry mentions a peer, then a plain exit": alone(
        "retrying shard 7: Connection closed by peer", "giving up"
    ),
    "two ranks share a GPU": alone(
        nccl_error(1, "usage", "Duplicate GPU detected : rank 1 and rank 2 both on CUDA device 3b000"),
        c10d(2, "NCCL communicator was aborted on rank 2."),
        says="invalid usage",
    ),
    "out of memory, and the fabric's retries run out": bug(
        1,
        failed(nccl_warn(RETRIES), nccl_error(0, "remote", RETRIES), at=1995),
        failed(raised("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.", rank=1)),
        says="out of memory",
    ),
    "a queue fails when the culprit goes": bug(
        2,
        failed(
            nccl_warn("NET/IB : mlx5_0:1 async fatal event on QP (0x7f): local access violation"),
            peer_closed(0),
            at=1998,
        ),
        STOPPED,
        failed(raised(KEY, rank=2)),
        says=KEY,
    ),
    "the master's address is wrong": bug(0, failed(raised(NO_MASTER)), failed(raised(NO_MASTER)), STOPPED),
    "a JAX task raises, and then times out at shutdown": bug(
        1,
        failed(jax_fatal(HEARTBEATS), code=134),
        failed(
            raised("TypeError: dot_general requires contracting dimensions to have the same shape"),
            [f"closing writer {number}" for number in range(12)],
            jax_fatal(f"{SHUTDOWN} Barrier timed out."),
            code=134,
        ),
        says="TypeError",
    ),
    "a JAX task returns early": bug(0, *[failed(jax_fatal(SHUTDOWN), code=134)] * 2),
    "a JAX task is out of memory behind a barrier": bug(
        1,
        failed(raised(BARRIER)),
        deleted(
            raised("jaxlib._jax.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
        ),
        says="RESOURCE_EXHAUSTED",
    ),
    "an Ascend operator fails, and its peers time out": bug(
        0,
        deleted(
            npu("call aclnnAdd failed, error code is 161002", "EZ1001: 8 and 16 cannot broadcast.", rank=0)
        ),
        failed(npu("AclrtSynchronizeDeviceWithTimeout, error code is 507048", NOTIFY, rank=1)),
        says="aclnnAdd",
    ),
    "an NPU is out of memory": bug(
        1,
        failed(npu("SUSPECT REMOTE ERROR, error code is 507057", rank=0), at=1990),
        failed(raised("RuntimeError: NPU out of memory. Tried to allocate 1.16 GiB", rank=1)),
        says="NPU out of memory",
    ),
}
