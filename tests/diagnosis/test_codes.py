"""The list of codes, the code that raises them and the manual agree."""

import ast
import re
from pathlib import Path

import airflow_volcano
from airflow_volcano.diagnosis.cause import CODES

MANUAL = Path(__file__).parents[2] / "docs" / "troubleshooting.md"
#: Where each record takes its code.
CODE_POSITIONS = {"Cause": 0, "Ending": 0, "Verdict": 1}


def test_the_manual_has_one_section_for_each_code_with_a_report_that_bears_it():
    sections = re.findall(r"^### `(.+)`.*\n\n```text\n.* \[(.+)\]$", MANUAL.read_text(), re.MULTILINE)
    assert sorted(sections) == sorted((code, code) for code in CODES)


def test_every_code_that_the_source_spells_out_is_listed():
    found = set()
    for path in Path(airflow_volcano.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) in CODE_POSITIONS:
                position = CODE_POSITIONS[call.func.id]
                found |= {a.value for a in call.args[position : position + 1] if isinstance(a, ast.Constant)}
    assert found - set(CODES) == {"", "completed"}
