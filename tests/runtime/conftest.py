import pytest

from scratchv import driver


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows by one with each real compilation."""
    calls, compile_ = [], driver._compile

    def counted(*arguments):
        artifact = compile_(*arguments)
        calls.append(artifact)
        return artifact

    monkeypatch.setattr(driver, "_compile", counted)
    # Keeps the outcome the same if someone edits the source while the tests run.
    monkeypatch.setattr(driver, "compiler_digest", lambda: b"this compiler")
    return calls
