import pytest
from airflow import settings
from airflow.models import import_all_models
from airflow.models.base import Base
from sqlalchemy import create_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from airflow_volcano import compat
from tests.ui.week import Script


@pytest.fixture
def engine(tmp_path, monkeypatch):
    engine = create_engine(f"sqlite:///{tmp_path}/airflow.db?timeout=60")
    sessions = sessionmaker(engine, expire_on_commit=False)
    monkeypatch.setattr(settings, "engine", engine)
    monkeypatch.setattr(settings, "Session", scoped_session(sessions))
    monkeypatch.setattr(settings, "NonScopedSession", sessions, raising=False)
    monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_LEVEL", "CRITICAL")
    yield engine
    engine.dispose()


@pytest.fixture
def script(engine):
    import_all_models()
    if compat.AIRFLOW < (3, 0):
        import airflow.providers.fab.auth_manager.models  # noqa: F401
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        Base.metadata.create_all(connection)
    with Session(engine) as session:
        yield Script(session)
