"""Ends under other launchers, loggers and older releases, which wrap or reword the errors. Model-labelled."""

from tests.diagnosis.corpus.bugs import KEY, alone
from tests.diagnosis.corpus.wordings import (
    DURING,
    ECC,
    NO_GPUS,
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


def each(prefix, lines):
    return [prefix + line for line in lines]


def deepspeed(code):
    return [
        "[2026-03-12 10:41:07,120] [INFO] [launch.py:319:sigkill_handler] Killing subprocess 70",
        "[2026-03-12 10:41:07,121] [ERROR] [launch.py:325:sigkill_handler] ['python', '-u', 'train.py'] "
        f"exits with return code = {code}",
    ]


def spawned(*lines):
    return [
        *raised("torch.multiprocessing.spawn.ProcessRaisedException: "),
        "",
        "-- Process 1 terminated with the following error:",
        *lines,
    ]


def rich(message):
    return [
        "╭──────────── Traceback (most recent call last) ────────────╮",
        "│ /app/train.py:61 in main                                  │",
        "╰───────────────────────────────────────────────────────────╯",
        message,
    ]


OLD_TIMEOUT = (
    "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=BROADCAST, "
    "Timeout(ms)=1800000) ran for 1801234 milliseconds before timing out."
)
OLD_WATCHDOG = [
    f"[E ProcessGroupNCCL.cpp:828] {OLD_TIMEOUT}",
    "terminate called after throwing an instance of 'std::runtime_error'",
    f"  what():  {OLD_TIMEOUT}",
]
STORE_WAIT = (
    "torch.distributed.DistBackendError: [1] is setting up NCCL communicator and retrieving "
    "ncclUniqueId from [0] via c10d key-value store by key '0', "
    "but store->get('0') got error: wait timeout after 600000ms"
)
ACCELERATE = (
    "subprocess.CalledProcessError: Command '['/usr/bin/python', 'train.py']' returned non-zero exit "
    "status 1."
)
INNER = "RuntimeError: The Inner error is reported as above. The process exits for this inner error."
JAX_NCCL = (
    "jaxlib._jax.XlaRuntimeError: INTERNAL: NCCL operation ncclGroupEnd() failed: remote process exited or "
    "there was a network error. Last NCCL warning(error) log entry (may be unrelated) ''."
)
JAX_NO_GPU = (
    "RuntimeError: Unable to initialize backend 'cuda': FAILED_PRECONDITION: No visible GPU devices. "
    "(you may need to uninstall the failing plugin package, or set JAX_PLATFORMS=cpu to skip this backend.)"
)
STACK = [f"#{depth} forward from /app/model.py:{depth}" for depth in range(60)]
WANDB = [f"wandb: train/metric_{number} 0.1" for number in range(60)]
SAVING = [f"saving shard {number} of 64" for number in range(64)]

WRAPPED_FAULTS = {
    "ECC under DeepSpeed": hardware(1, victim(0), failed(cuda(ECC, 1), deepspeed(1))),
    "ECC under accelerate": hardware(0, failed(cuda(ECC), raised(ACCELERATE)), deleted()),
    "ECC under spawn": hardware(0, failed(spawned(*cuda(ECC))), deleted()),
    "ECC in a rich traceback": hardware(0, failed(rich(f"RuntimeError: CUDA error: {ECC}")), deleted()),
    "ECC with no module before its class": hardware(
        0, failed(rich(f"AcceleratorError: CUDA error: {ECC}")), deleted()
    ),
    "ECC under mpirun": hardware(0, failed(each("[1,3]<stderr>:", cuda(ECC))), deleted()),
    "ECC in a C++ abort": hardware(
        1,
        STOPPED,
        failed(
            "terminate called after throwing an instance of 'c10::Error'",
            f"  what():  CUDA error: {ECC}",
            torchrun(1, -6),
        ),
    ),
    "ECC in Triton": hardware(
        0, failed(raised(f"RuntimeError: Triton Error [CUDA]: {ECC}", rank=0), WANDB), STOPPED
    ),
    "NVLink in one rank, and launch failures beside it": hardware(
        0,
        failed(
            cuda("unspecified launch failure", 1),
            cuda("uncorrectable NVLink error detected during the execution", 0),
            torchrun(1, local=1),
        ),
        victim(2),
    ),
    "a lost GPU, to nvidia-smi": hardware(
        1,
        deleted(),
        failed("Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error", code=255),
    ),
    "JAX sees no GPU in one pod": hardware(2, deleted(), deleted(), failed(raised(JAX_NO_GPU))),
    "Ascend's memory, reported before the exception": hardware(
        0,
        failed(
            "[W312 10:40:05.1 compiler_depend.ts:57] Warning: NPU function error: UCE ERROR.",
            raised(INNER, rank=0),
        ),
        STOPPED,
    ),
    "a hang under an older PyTorch": hang(1, failed(OLD_WATCHDOG, torchrun(0, -6)), STOPPED),
    "a hang under DeepSpeed": hang(1, failed(watchdog(0)[:10], deepspeed(-6)), deleted(deepspeed(-15)[:1])),
    "a hang with the flight recorder's stacks": hang(
        1, failed(watchdog(0)[:1], STACK, torchrun(0, -6)), STOPPED
    ),
    "a hang at the first collective": hang(0, STOPPED, failed(raised(STORE_WAIT, rank=1), torchrun(1))),
    "a hang in which a rank saves on SIGTERM": hang(
        1, failed(watchdog(0)), deleted(SIGTERM[:1], SAVING, code=0)
    ),
    "a hung rank that Lightning stops": hang(
        1,
        failed(watchdog(0)),
        deleted(raised("lightning.pytorch.utilities.exceptions.SIGTERMException", rank=1), SIGTERM),
    ),
    "HCCL's timeout, reported before the exception": hang(
        1, failed(NOTIFY, raised(INNER, rank=0), torchrun(0)), STOPPED
    ),
    "JAX loses a peer in NCCL": network(1, failed(raised(JAX_NCCL)), deleted()),
    "an older NCCL runs out of retries": network(
        1,
        failed(
            nccl_warn(
                "NET/IB : Got completion from peer 10.0.3.7<40312> with error 12, opcode 0, vendor err 129"
            ),
            raised("RuntimeError: NCCL communicator was aborted on rank 0."),
        ),
        deleted(),
    ),
}

WRAPPED_BUGS = {
    "a rich traceback among victims": bug(1, victim(0), deleted(rich(KEY)), says=KEY),
    "a logged traceback among victims": bug(
        1, victim(0), deleted(each("2026-03-12 10:40:05 ERROR [train.py:70] ", raised(KEY))), says=KEY
    ),
    "a traceback in a JSON log among victims": bug(
        1, victim(0), deleted('{"level": "error", "exc": "Traceback (most recent call last):\\nKeyError: 7"}')
    ),
    "a culprit that saves for long before it exits": bug(
        1, victim(0), deleted(raised(KEY), SAVING), says=KEY
    ),
    "a culprit under spawn": bug(1, victim(0), failed(spawned(*raised(KEY)), at=2004), says=KEY),
    "a culprit in a data loader": bug(
        1,
        victim(0),
        deleted(
            raised(
                "KeyError: Caught KeyError in DataLoader worker process 0.",
                "Original Traceback (most recent call last):",
                KEY,
                rank=1,
            )
        ),
        says="KeyError",
    ),
    "a thread dies, and its peers time out": bug(
        1, failed(watchdog(0)), deleted("Exception in thread prefetch:", raised(KEY), SIGTERM), says=KEY
    ),
    "a silent exit under DeepSpeed": bug(1, victim(0), deleted("loss scale is at its minimum", deepspeed(1))),
    "a heap error beside victims": bug(
        1, victim(0), failed("double free or corruption (out)", peer_closed(3), torchrun(2, -6))
    ),
    "a C++ assertion among victims": bug(
        1,
        victim(0),
        deleted("terminate called after throwing an instance of 'std::out_of_range'", "  what():  map::at"),
    ),
    "a Rust panic in a tokenizer": bug(
        1, victim(0), deleted(raised("pyo3_runtime.PanicException: index out of bounds"))
    ),
    "ranks call different collectives": bug(
        0,
        failed(
            raised(
                "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running ALLREDUCE",
                rank=0,
            )
        ),
        failed(watchdog(1)),
        says="mismatch",
    ),
    "an illegal address that the watchdog reports": bug(
        1,
        victim(0),
        failed(
            c10d(
                1,
                "watchdog terminated: CUDA error: an illegal memory access was encountered",
            ),
            torchrun(1, -6),
            xid(31),
            xid(74),
        ),
        says="illegal memory",
    ),
    "cuBLAS fails on one pod with no sign of hardware": alone(
        cuda("CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`", 1)
    ),
    "a test of the error handling prints ECC": alone(
        f"INFO injecting fault: CUDA error: {ECC}", "check failed", code=1
    ),
    "a generated answer ends with ECC, then a kill": alone("answer:", f"CUDA error: {ECC}", torchrun(1, -9)),
    "a sample begins with a timeout's words, then a plain exit": alone(
        "sample 3:",
        "Watchdog caught collective operation timeout",
        "too many bad samples",
        "aborting",
        code=2,
    ),
    "a survived NCCL warning, then a plain exit": alone(
        nccl_warn(RETRIES), "step 4", "step 5", "accuracy below 0.5", code=1
    ),
    "a handled lack of GPUs, then an exception": alone(
        raised(NO_GPUS), "falling back to the CPU", raised(KEY), says=KEY
    ),
    "the program hides the GPUs from its workers": bug(
        1, STOPPED, failed(raised(NO_GPUS)), failed(raised(NO_GPUS)), failed(raised(NO_GPUS))
    ),
    "the image is too new for the driver": alone(
        raised("RuntimeError: The NVIDIA driver on your system is too old")
    ),
    "JAX finds a NaN, and its peers lose it": bug(
        1,
        failed(jax_fatal("UNAVAILABLE: Failed to send RPC to coordination service."), code=134),
        deleted(raised("FloatingPointError: invalid value (nan) encountered in jit(step)")),
        says="FloatingPointError",
    ),
    "an Ascend operator fails in the queue": bug(
        1,
        failed(npu("AclrtSynchronizeDeviceWithTimeout, error code is 507048", NOTIFY, rank=0)),
        deleted("EZ9999: Inner Error! The input's dtype is not supported.", raised(INNER, rank=1)),
        says="Inner error",
    ),
    "a bug, and ECC in a message of its handler": alone(
        raised(KEY), DURING, raised(f"RuntimeError: not one of: {ECC}")
    ),
}
