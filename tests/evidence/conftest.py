from tests.report.fixtures import finished, moved  # noqa: F401
