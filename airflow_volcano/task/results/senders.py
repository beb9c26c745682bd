"""For images without Python: shell programs that print a result to the log, where 4 KiB is no limit.

Kubernetes expands `$$` and `$(NAME)` in a command, so they hold neither. Each prints the file as base64, in
frames that are tagged with the start of its SHA-256. Filler follows, since a busy runtime drops what is
still in its pipes when a container ends. A receipt, which gives the size, then takes the place of a
termination message that is too long.
"""

from __future__ import annotations

from airflow_volcano.runtime.frames import PREFIX
from airflow_volcano.runtime.runner import LONGEST_SCRIPT, SIGNALS_ITS_GROUP
from airflow_volcano.runtime.sending import LARGEST_RESULT, LONGEST_MESSAGE, RECEIPT

#: The sidecar's message until it has dealt with the file.
NOT_SENT = f"{PREFIX}not sent"

# The kubelet mends bad UTF-8 in silence, so a short result that isn't ASCII is sent too.
_SEND = f"""\
send() {{
  size=$(wc -c <"$1") && size=$((size)) || return
  [ $size -ge $2 ] || [ $(LC_ALL=C tr -d '\\000-\\177' <"$1" | wc -c) -gt 0 ] || return 0
  if [ $size -le {LARGEST_RESULT} ]; then
    tag=$(sha256sum <"$1") && text=$(base64 <"$1") || return
    printf "{PREFIX}$(printf %.8s "$tag") {"%s" * 48}\\n" $text
    printf '{PREFIX}00000000 %04000d\\n' $(printf '0 %.0s' $(seq 64))
  fi
  [ $size -lt {LONGEST_MESSAGE} ] || echo "{RECEIPT}$size" >"$3"
}}
"""

# A shell starts a background command with SIGINT and SIGQUIT ignored, which bash can undo by itself and dash
# only through env.
_WRAPPER = f"""\
{_SEND}\
has_to_be_first() (
  set -f
  for word in $*; do
    [ -f "$word" ] && head -c {LONGEST_SCRIPT} "$word" | grep -Eq '{SIGNALS_ITS_GROUP}' && return
  done
  return 1
)
has_to_be_first "$@" 2>/dev/null && exec "$@"
run() {{
  env --default-signal true 2>/dev/null && set -- env --default-signal=INT,QUIT "$@"
  for _sig in HUP INT QUIT TERM USR1 USR2; do trap "again=1; kill -$_sig \\$! 2>/dev/null" $_sig; done
  (trap - INT QUIT; exec "$@") &
  while again=; wait $! 2>/dev/null; code=$?; [ "$again" ] && [ $code -gt 128 ]; do :; done
  return $code
}}
run "$@" || exit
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


def shell_wrapper(path: str, room: int) -> str:
    """It runs its arguments as a command, and then sends the file if that has at least `room` bytes."""
    return f'{_WRAPPER}(send "{path}" {room} "{path}") 2>/dev/null\nexit 0\n'
