"""The small programs that print a result to a container's log, where 4 KiB is no limit.

Kubernetes expands `$$` and `$(NAME)` in a command, so they hold neither. Each prints the file as base64, in
data lines that are tagged with the start of its SHA-256. Filler follows, since a busy runtime drops what is
still in its pipes when a container ends. A receipt, which gives the size, then takes the place of a
termination message that is too long.
"""

from __future__ import annotations

from airflow_volcano.runtime.result import DATA_PREFIX, LARGEST_RESULT
from airflow_volcano.spec.limits import LONGEST_MESSAGE

RECEIPT = f"{DATA_PREFIX}bytes="
#: The sidecar's message until it has dealt with the file.
NOT_SENT = f"{DATA_PREFIX}not sent"

# The kubelet mends bad UTF-8 in silence, so a short result that isn't ASCII is sent too.
_SEND = f"""\
send() {{
  size=$(wc -c <"$1") && size=$((size)) || return
  [ $size -ge $2 ] || [ $(LC_ALL=C tr -d '\\000-\\177' <"$1" | wc -c) -gt 0 ] || return 0
  if [ $size -le {LARGEST_RESULT} ]; then
    tag=$(sha256sum <"$1") && text=$(base64 <"$1") || return
    printf "{DATA_PREFIX}$(printf %.8s "$tag") {"%s" * 48}\\n" $text
    printf '{DATA_PREFIX}00000000 %04000d\\n' $(printf '0 %.0s' $(seq 64))
  fi
  [ $size -lt {LONGEST_MESSAGE} ] || echo "{RECEIPT}$size" >"$3"
}}
"""

#: Takes the file, the size from which it is sent, and the command to run. A shell starts a background
#: command with SIGINT and SIGQUIT ignored, which bash can undo by itself and dash only through env.
SHELL_WRAPPER = f"""\
{_SEND}\
run() {{
  shift 2
  env --default-signal true 2>/dev/null && set -- env --default-signal=INT,QUIT "$@"
  for _sig in HUP INT QUIT TERM USR1 USR2; do trap "again=1; kill -$_sig \\$! 2>/dev/null" $_sig; done
  (trap - INT QUIT; exec "$@") &
  while again=; wait $! 2>/dev/null; code=$?; [ "$again" ] && [ $code -gt 128 ]; do :; done
  return $code
}}
run "$@" || exit
(send "$1" "$2" "$1") 2>/dev/null
exit 0
"""

#: The same for any Python from 2.7 on. The working directory may hold modules with the standard names.
PYTHON_WRAPPER = f"""\
import sys
sys.path = [place for place in sys.path if place]
import errno, os, signal
path, room, command = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
numbers, early = [getattr(signal, "SIG" + name) for name in "HUP INT QUIT TERM USR1 USR2".split()], []
for number in numbers:
    signal.signal(number, lambda got, _: early.append(got))
child = os.fork()
if not child:
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.stderr.write("%s: %s\\n" % (command[0], error.strerror))
        sys.exit(127)
running = True
for number in numbers:
    signal.signal(number, lambda got, _: running and os.kill(child, got))
for number in early:
    os.kill(child, number)
while running:
    try:
        pid, status = os.wait()
        running = pid != child
    except OSError as error:
        if error.errno != errno.EINTR:
            raise
if status:
    sys.exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
try:
    import base64, hashlib
    size, data = os.path.getsize(path), open(path, "rb").read({LARGEST_RESULT})
    if size <= {LARGEST_RESULT} and (size >= room or max(bytearray(data + b" ")) > 127):
        tag, text = hashlib.sha256(data).hexdigest()[:8], base64.b64encode(data).decode()
        parts = [tag + " " + text[start:start + 4000] for start in range(0, len(text), 4000)]
        for part in parts + ["00000000 " + "0" * 4000] * 64:
            os.write(1, ("{DATA_PREFIX}%s\\n" % part).encode())
    if size >= {LONGEST_MESSAGE}:
        with open(path, "w") as message:
            message.write("{RECEIPT}%d" % size)
except Exception:
    pass
"""

#: Takes the file, the size from which it is sent, and its own termination message. The kubelet stops a
#: native sidecar when the pod's other containers have ended.
SIDECAR = f"""\
{_SEND}\
trap 'ended=1' TERM
echo "{NOT_SENT}" >"$3"
until [ "$ended" ]; do sleep 1 & wait $!; done
if [ ! -e "$1" ]; then
  : >"$3"
elif send "$@" && [ $size -lt {LONGEST_MESSAGE} ]; then
  cat "$1" >"$3"
fi
exit 0
"""
