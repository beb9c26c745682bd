"""The known ways for a rank to die, in the words of CUDA, NCCL, PyTorch, JAX, torch_npu and MPI."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Meaning(Enum):
    """What a pod's last lines say about whose fault its end is."""

    UNKNOWN = auto()
    #: The program's own error.
    OWN = auto()
    #: A call failed, and does not say why. It is the program's own unless something else explains it.
    SYMPTOM = auto()
    #: A library reports a broken device or link.
    HARDWARE = auto()
    #: The driver reports one, but maybe from before the job.
    DRIVER = auto()
    #: The node's fault if it is one pod of many, and the program's otherwise.
    DEVICE = auto()
    #: It waited for a peer until its time ran out.
    TIMEOUT = auto()
    PEER_LOST = auto()
    #: The gang never came together.
    NEVER_MET = auto()
    #: It was stopped, or its program was ending anyway.
    BYSTANDER = auto()


class Signature(NamedTuple):
    """A known way to die."""

    meaning: Meaning
    name: str
    #: Regular expressions, of which any may match in a line. Repeats are bounded, to keep the time linear.
    patterns: tuple[str, ...]
    remedy: str = ""


def _known(meaning: Meaning, name: str, *patterns: str, remedy: str = "") -> Signature:
    return Signature(meaning, name, patterns, remedy)


def _cuda(words: str) -> str:
    """An error of CUDA's, with what PyTorch or NCCL put before it."""
    return rf"(?:CUDA error: |Cuda failure (?:\d{{1,3}} )?')?(?:{words})"


def xid(*codes: int) -> str:
    return rf"NVRM: Xid \([^)]{{1,40}}\): (?:{'|'.join(map(str, codes))}),"


def _signal(number: int) -> str:
    """How torchrun, DeepSpeed and mpirun report the first of their processes to die."""
    return rf"failed \(exitcode: -{number}\)|return code = -{number}$|exited on signal {number} \("


#: Any exception that matches no signature.
EXCEPTION = _known(Meaning.OWN, "an exception")
#: torchrun saw a process end first, of which the log has no error.
SILENT_EXIT = _known(Meaning.OWN, "a process exited with no traceback")
#: Tried last, since the lines that follow such an error may explain it.
FAILED_CALL = _known(
    Meaning.SYMPTOM,
    "a call to CUDA or NCCL failed",
    r"CUDA (?:driver )?error: (?:unknown error|the launch timed out)",
    r"CUBLAS_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR)|cuDNN (?!.{0,40}(?:BAD_PARAM|NOT_SUPPORTED))",
    r"NCCL.{0,200}unhandled (?:cuda|system) error",
)

#: Where a log shows several, the first in this table explains it. So no hardware hides a program's error.
SIGNATURES = (
    _known(
        Meaning.OWN,
        "/dev/shm is full",
        r"insufficient shared memory \(shm\)",
        r"workers are out of shared memory",
        r"Error while creating shared memory segment",
        r"failed to extend /dev/shm/",
        r"unable to (?:write to|allocate shared memory\(shm\) for) file </torch_",
        r"No space left on device: '/dev/shm/",
        remedy="Mount a larger emptyDir with medium Memory at /dev/shm, or use fewer data loader workers.",
    ),
    _known(
        Meaning.OWN,
        "a device is out of memory",
        r"(?:Error: |^)(?:CUDA|HIP|NPU) out of memory",
        r"CUDA error: out of memory|Cuda failure (?:2 )?'out of memory'",
        r"OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory",
        remedy="Use a smaller batch or model, or devices with more memory.",
    ),
    _known(Meaning.OWN, "NCCL was used wrongly", r"ncclInvalid(?:Usage|Argument): |Duplicate GPU detected :"),
    EXCEPTION,
    _known(
        Meaning.HARDWARE,
        "uncorrectable GPU memory error (ECC)",
        _cuda("uncorrectable ECC error encountered"),
        r"\b(?:CUDA_ERROR_ECC_UNCORRECTABLE|cudaErrorECCUncorrectable)\b(?! ?=)",
        remedy="Have the node's GPUs checked.",
    ),
    _known(
        Meaning.HARDWARE,
        "uncorrectable NVLink error",
        _cuda("uncorrectable NVLink error detected"),
        r"\b(?:CUDA_ERROR_NVLINK_UNCORRECTABLE|cudaErrorNvlinkUncorrectable)\b(?! ?=)",
        remedy="Have the node's GPUs checked.",
    ),
    _known(
        Meaning.HARDWARE,
        "the fabric manager is not ready",
        _cuda(r"(?:Error 802: )?system not yet initialized"),
        r"\bCUDA_ERROR_SYSTEM_NOT_READY\b(?! ?=)",
        remedy="Have nvidia-fabricmanager checked on the node.",
    ),
    _known(
        Meaning.HARDWARE,
        "an InfiniBand adapter failed",
        r"NET/IB ?: \S{1,40} async fatal event: ",
        remedy="Have the node's InfiniBand adapters and links checked.",
    ),
    _known(
        Meaning.HARDWARE,
        "an Ascend device or its link failed",
        r"\b(?:HBM MULTI BIT ECC|UCE|HCCS LINK|UB LINK) ERROR\b",
        remedy="Have the node's NPUs checked.",
    ),
    _known(
        Meaning.OWN,
        "an error in a CUDA kernel",
        r"an illegal (?:memory access|instruction) was encountered",
        r"device-side assert triggered|CUDA error: misaligned address",
        # A bad address gives this as well as a bad link, so it doesn't prove that the node is at fault.
        r"Invalid access of peer GPU memory",
        remedy="Run it with CUDA_LAUNCH_BLOCKING=1 to see which call fails.",
    ),
    _known(
        Meaning.OWN,
        "a segmentation fault",
        r"^Fatal Python error: Segmentation fault",
        r"Segmentation fault(?: +\(core dumped\)|$)",
        _signal(11),
        r"^  exitcode  : -11 ",
        remedy="Set PYTHONFAULTHANDLER=1 to see where a Python program crashes.",
    ),
    _known(
        Meaning.OWN,
        "a bus error",
        r"^Fatal Python error: Bus error",
        r"Bus error(?: +\(core dumped\)|$)",
        _signal(7),
        remedy="/dev/shm may be full: mount a larger emptyDir with medium Memory there.",
    ),
    _known(
        Meaning.OWN,
        "a process was killed (SIGKILL)",
        _signal(9),
        remedy="It may have run out of memory: raise the memory limit, or use less memory.",
    ),
    SILENT_EXIT,
    _known(
        Meaning.DRIVER,
        "the GPU has fallen off the bus",
        xid(79),
        r"NVRM: .{0,80}GPU has fallen off the bus",
        r"Unable to determine the device handle for GPU.{0,40}: (?:GPU is lost|Unknown Error)",
        remedy="Have the node's GPUs checked.",
    ),
    _known(
        Meaning.DRIVER,
        "a GPU fault (Xid)",
        # Memory (48, 64, 94, 95, 140), NVLink (74) and firmware (119, 120).
        xid(48, 64, 74, 94, 95, 119, 120, 140),
        remedy="Have the node's GPUs checked.",
    ),
    _known(
        Meaning.DEVICE,
        "a device is missing or can't be used",
        r"No (?:CUDA|HIP) GPUs are available|Found no NVIDIA driver on your system",
        _cuda(r"(?:Error 803: )?system has unsupported display driver / cuda driver combination"),
        r"^ValueError: ProcessGroupNCCL is only supported with GPUs|no GPUs found!",
        _cuda(r"(?:all )?CUDA-capable devices?(?:\(s\))? (?:is/)?are busy or unavailable"),
        _cuda("no CUDA-capable device is detected"),
        r"CUDA unknown error - |CUDA driver initialization failed|\bCUDA_ERROR_NO_DEVICE\b(?! ?=)",
        r"^Failed to initialize NVML: |FAILED_PRECONDITION: No visible GPU devices",
        r"aclInit\b.{0,80}\b507008\b",
        remedy="Have the node's devices, driver and device plugin checked.",
    ),
    _known(
        Meaning.DEVICE,
        "a device failed at work",
        _cuda("unspecified launch failure"),
        r"\bSUSPECT MEM ERROR\b",
        remedy="Have the node's devices checked.",
    ),
    _known(
        Meaning.DEVICE,
        "the node's NVSwitches can't be used",
        r"Failed to bind NVLink SHARP \(NVLS\) Multicast memory",
        remedy="Have nvidia-fabricmanager checked on the node, or set NCCL_NVLS_ENABLE=0.",
    ),
    _known(
        Meaning.DEVICE,
        "an InfiniBand queue failed",
        r"NET/IB ?: \S{1,40} async fatal event on [CQ][QP]",
        r"Call to ibv_modify_qp failed with (?:error|\d{1,3}) (?:No such device|Connection timed out)",
        remedy="Have the node's InfiniBand adapters and links checked.",
    ),
    FAILED_CALL,
    _known(
        Meaning.BYSTANDER,
        "saw that a peer's program had ended",
        r"Shutdown barrier (?:in coordination service )?has failed|Barrier.{0,40}\bShutdown::",
    ),
    _known(
        Meaning.NEVER_MET,
        "never met all its peers",
        r"Timed out after \d{1,12} seconds waiting for clients|RendezvousTimeoutError",
        r"The client socket has (?:timed out after|failed to connect to any)",
        # The host is up and nothing listens there, as with a wrong NCCL_SOCKET_IFNAME.
        r"(?:s|ncclOsS)ocket(?:Start|Poll)Connect: [Cc]onnect .{0,120}Connection refused(?!, retrying)",
        r"CoordinationService/RegisterTask",
        r"\bEI0006\b|^\w{1,60}\(EI0006\)",
    ),
    _known(
        Meaning.TIMEOUT,
        "timed out waiting for a peer",
        r"Watchdog caught collective operation timeout|'s watchdog got stuck for \d",
        r"Timed out waiting \d{1,12}ms for (?:send|recv) operation",
        r"Application timeout caused pair closure|failed to pass monitoredBarrier",
        r"DistStoreError|^RuntimeError: Socket Timeout",
        r"got error: (?:Socket Timeout|wait timeout after)",
        r"Barrier timed out|DEADLINE_EXCEEDED: GetKeyValue\(\) timed out",
        r"\bEI0002\b|^\w{1,60}\(EI0002\)|The wait execution of the Notify register times out",
    ),
    _known(
        Meaning.PEER_LOST,
        "lost its connection to a peer",
        # PyTorch. A plain ConnectionResetError is not here, since any download can raise one.
        r"Connection closed by (?:remote )?peer",
        r"gloo/transport/.{0,200}(?:Connection re(?:set|fused)|Broken pipe|Socket (?:unexpectedly )?closed)",
        r"Gloo connectFullMesh failed",
        r"^RuntimeError: (?:Connection reset by peer|Broken pipe)",
        r"DistNetworkError: (?!The server socket)",
        r"Rendezvous(?:Connection|Closed)Error",
        r"[Ff]ailed to recv, got 0 bytes|TCPStore server has shut down too early",
        # Every rank says this once one has timed out, the rank that hung too.
        r"(?:Observed|Received) (?:flight recorder|a) dump signal",
        # NCCL and HCCL
        r"ncclRemoteError|remote process exited or there was a network error",
        r"NCCL communicator was aborted",
        r"(?:NCCL WARN|^(?:s|ncclOsS)ocket\w{1,30}:) .{0,200}"
        r"(?:Connection (?:re(?:set|fused)|closed)|No route to host)",
        r"NET/IB ?: Got completion from peer .{0,100}(?:IBV_WC_RETRY_EXC_ERR|(?:status=|error )12\b)",
        r"\b(?:HCCL OP RETRY FAILED|SUSPECT REMOTE ERROR)\b",
        # MPI and Horovod
        r"(?:ORTE|PRTE) has lost communication with a remote daemon",
        r"(?:An )?MPI communication peer process has unexpectedly disconnected",
        r"mca_btl_tcp.{0,100}Connection reset by peer",
        r"Horovod has been shut down",
        # TensorFlow, JAX and Ray
        r"Collective ops is aborted by|errors_impl\.UnavailableError",
        r"tasks are unhealthy \(stopped sending heartbeats\)|Failed to send RPC to coordination service",
        r"Terminating process because the (?:JAX distributed|coordinator detected)",
        r"^ray\.exceptions\.NodeDiedError",
    ),
    _known(
        Meaning.SYMPTOM,
        "a task or a child process failed",
        r"^RuntimeError: The Inner error is reported as above|^  what\(\):  ",
        r"^\[?F\d{3,4} .{0,120}Check failed: ",
        r"^subprocess\.CalledProcessError: Command '\['[^']{0,200}(?:python|torchrun)",
    ),
    _known(
        Meaning.BYSTANDER,
        "was told to stop",
        r"SignalException: Process \d{1,12} got signal",
        r"Received [\w.]{1,20} death signal",
        r"DataLoader worker \(pid \d{1,12}\) is killed by signal: Terminated",
        r"^KeyboardInterrupt$|^[\w.]{0,80}SIGTERMException",
    ),
)
