# The tools come from .venv (`make install`), so their versions are those of requirements.lock.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        language: system
        entry: .venv/bin/ruff check --fix --force-exclude
        types: [python]
      - id: ruff-format
        name: ruff format
        language: system
        entry: .venv/bin/ruff format --force-exclude
        types: [python]
      - id: mypy
        name: mypy
        language: system
        entry: .venv/bin/mypy
        files: ^airflow_volcano/.*\.py$
        pass_filenames: false
      - id: lint-imports
        name: import layers
        language: system
        entry: .venv/bin/lint-imports
        files: ^airflow_volcano/.*\.py$
        pass_filenames: false
