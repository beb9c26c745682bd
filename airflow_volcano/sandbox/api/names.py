"""What Kubernetes accepts as a name, a label or an annotation."""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_volcano.sandbox.api.kinds import Obj

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = re.compile(rf"({_SUBDOMAIN}/)?{_WORD}", re.ASCII)
LABEL_VALUE = re.compile(rf"({_WORD})?", re.ASCII)
_FORMS = {
    "label": (_LABEL, 63, "a lowercase RFC 1123 label"),
    "service": (rf"(?=[a-z]){_LABEL}", 63, "a DNS-1035 label"),
    "subdomain": (_SUBDOMAIN, 253, "a lowercase RFC 1123 subdomain"),
}
_ANNOTATION_BYTES = 256 * 1024


def name_problems(field: str, name: str | None, form: str = "label") -> Iterator[str]:
    pattern, longest, title = _FORMS[form]
    if not name:
        yield f"{field}: Required value"
    elif len(name) > longest:
        yield f'{field}: Invalid value: "{name}": must be no more than {longest} characters'
    elif not re.fullmatch(pattern, name):
        yield (
            f'{field}: Invalid value: "{name}": {title} must consist of lower case alphanumeric '
            "characters or '-', and must start and end with an alphanumeric character"
        )


def metadata_problems(field: str, metadata: Obj) -> Iterator[str]:
    rule = "must be at most 63 alphanumeric characters, '-', '_' or '.', and start and end alphanumeric"
    for key, value in metadata.get("labels", {}).items():
        for text, pattern in (key, LABEL_KEY), (value, LABEL_VALUE):
            if not pattern.fullmatch(text):
                yield f'{field}.labels: Invalid value: "{text}": {rule}'
    annotations = metadata.get("annotations", {})
    for key in annotations:
        if not LABEL_KEY.fullmatch(key.lower()):
            yield f'{field}.annotations: Invalid value: "{key}": name part {rule}'
    if sum(len((key + value).encode()) for key, value in annotations.items()) > _ANNOTATION_BYTES:
        yield f"{field}.annotations: Too long: may not be more than {_ANNOTATION_BYTES} bytes"
