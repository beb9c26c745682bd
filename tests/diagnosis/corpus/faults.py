"""Gangs that the infrastructure ended. Model-labelled."""

from tests.diagnosis.corpus.wordings import (
    BARRIER,
    DURING,
    ECC,
    HEARTBEATS,
    NO_GPUS,
    NOT_READY,
    NOTIFY,
    RETRIES,
    SIGTERM,
    STOPPED,
    End,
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
    raised,
    torchrun,
    victim,
    watchdog,
    xid,
)

DUMP = "Received a dump signal due to a collective timeout from rank 0 and we will try our best to dump."
FATAL_EVENT = "NET/IB : mlx5_2:1 async fatal event: local catastrophic error"
NO_ROUTE = (
    "socketPollConnect: connect to 10.0.3.7<40312> returned No route to host, exceeded error retry count"
)
NOBODY_CAME = (
    "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 3/4 clients joined."
)

FAULTS = {
    "ECC, and its victim exits first": hardware(1, victim(0), failed(cuda(ECC, 1), torchrun(1)), STOPPED),
    "ECC in a pod that is deleted before it exits": hardware(2, victim(0), STOPPED, deleted(cuda(ECC, 2))),
    "ECC that only the watchdog names": hardware(
        0,
        failed(
            raised(
                "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`", rank=0
            ),
            c10d(0, f"Process group watchdog thread terminated with exception: CUDA error: {ECC}"),
            torchrun(0, -6),
        ),
        STOPPED,
    ),
    "ECC under the program's own exception": hardware(
        0, failed(cuda(ECC), DURING, raised("RuntimeError: training step 4 failed")), STOPPED
    ),
    "ECC in NCCL's last error": hardware(
        1, STOPPED, failed(nccl_error(1, "cuda", f"Cuda failure 214 '{ECC}'"), torchrun(1))
    ),
    "ECC in JAX": hardware(
        1,
        deleted(),
        failed(raised(f"jaxlib._jax.XlaRuntimeError: INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE: {ECC}")),
    ),
    "NVLink": hardware(
        0, failed(cuda("uncorrectable NVLink error detected during the execution", 0), torchrun(0)), victim(1)
    ),
    "a GPU off the bus": hardware(
        1,
        victim(0),
        failed(cuda("unknown error", 1), torchrun(1), xid(79, "pid=70, GPU has fallen off the bus.")),
    ),
    "the fabric manager": hardware(2, STOPPED, STOPPED, failed(raised(NOT_READY), torchrun(2))),
    "the fabric manager, to NCCL": hardware(
        0,
        failed(nccl_error(0, "cuda", "Cuda failure 802 'system not yet initialized'"), torchrun(0)),
        STOPPED,
    ),
    "an InfiniBand adapter, and peers that run out of retries": hardware(
        1,
        failed(nccl_error(0, "remote", RETRIES), torchrun(0), at=1990),
        failed(
            nccl_warn(FATAL_EVENT),
            nccl_error(1, "system", "communicator encountered a fatal error (detected in ncclIbTest)"),
            torchrun(1),
        ),
        STOPPED,
    ),
    "an InfiniBand adapter, and then only timeouts": hardware(
        1, failed(watchdog(0)), deleted(nccl_warn(FATAL_EVENT), SIGTERM), failed(watchdog(2))
    ),
    "no GPU in one pod of four": hardware(3, STOPPED, STOPPED, STOPPED, failed(raised(NO_GPUS), torchrun(3))),
    "a busy GPU in one pod of three": hardware(
        1, STOPPED, failed(cuda("CUDA-capable device(s) is/are busy or unavailable", 1), torchrun(1)), STOPPED
    ),
    "a launch failure in one pod of three": hardware(
        2, victim(0), victim(1), failed(cuda("unspecified launch failure", 2), torchrun(2))
    ),
    "NCCL finds no GPU in one pod": hardware(
        0,
        failed(
            raised("ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"), torchrun(0)
        ),
        STOPPED,
        STOPPED,
    ),
    "Ascend's memory": hardware(
        1, STOPPED, failed(npu("HBM MULTI BIT ECC ERROR.time is 1741776005, error code is 507054", rank=1))
    ),
    "Ascend's memory, and its peers time out first": hardware(
        0,
        deleted(npu("UCE ERROR., error code is 507053", rank=0)),
        failed(npu("AclrtSynchronizeDeviceWithTimeout, error code is 507048", NOTIFY, rank=1)),
    ),
    "an Ascend link": hardware(
        0, failed(npu("HCCS LINK ERROR, error code is 507056", rank=0), torchrun(0)), STOPPED
    ),
    "no NPU in one pod": hardware(
        1, STOPPED, failed(npu("aclInit, error code is 507008"), torchrun(1)), STOPPED
    ),
    "a hang under NCCL": hang(
        2, failed(watchdog(0)), failed(watchdog(1)), STOPPED, says="pod train-worker-2"
    ),
    "a hung rank that hears of the timeout": hang(
        1, failed(watchdog(0)), deleted(c10d(1, DUMP), SIGTERM), deleted(watchdog(2))
    ),
    "one rank of eight hangs": hang(
        1, failed(watchdog(*range(8))), failed(watchdog(8, 9, 10, 11, 12, 14, 15)), says="rank 13 (pod"
    ),
    "every rank times out": hang(None, failed(watchdog(0, 1)), failed(watchdog(2, 3)), says="each other"),
    "a hang in a job of one pod": hang(None, failed(watchdog(0, 1, 2))),
    "a hang with one log lost": hang(None, failed(watchdog(0)), End(None), STOPPED),
    "a hung rank whose data loader dies of the SIGTERM": hang(
        1,
        failed(watchdog(0)),
        deleted(raised("RuntimeError: DataLoader worker (pid 91) is killed by signal: Terminated. ", rank=1)),
    ),
    "a hang after a warning that mentions errors": hang(
        1, failed(watchdog(0)), deleted("WARNING retrying s3://data/7.tar after KeyError('ETag')", SIGTERM)
    ),
    "a hang under HCCL": hang(
        0,
        STOPPED,
        failed(npu("AclrtSynchronizeDeviceWithTimeout, error code is 507048", NOTIFY, rank=1), torchrun(1)),
    ),
    "a hang under HCCL's watchdog": hang(1, failed(watchdog(0, backend="HCCL")), STOPPED),
    "a hang at JAX's barrier": hang(2, failed(raised(BARRIER)), failed(raised(BARRIER)), deleted()),
    "one pod never starts its program": hang(
        3, *[failed(raised(NOBODY_CAME), torchrun(rank)) for rank in range(3)], deleted()
    ),
    "the fabric drops every pod's packets": network(
        None,
        *[
            failed(nccl_warn(RETRIES), nccl_error(rank, "remote", RETRIES), torchrun(rank))
            for rank in range(3)
        ],
    ),
    "no route to one pod": network(1, failed(nccl_error(0, "system", NO_ROUTE), torchrun(0)), STOPPED),
    "HCCL runs out of retries": network(1, failed(npu("HCCL OP RETRY FAILED", rank=0), torchrun(0)), STOPPED),
    "a JAX task stops sending heartbeats": network(
        1, failed(jax_fatal(HEARTBEATS), "/job:jax_worker/replica:0/task:1", code=134), deleted()
    ),
}
