"""Keys follow imports, so no task's own files may be reached from another task or a fixture."""

import pytest

from exportproof.cache.code import CodeDigests
from exportproof.registry import TASKS
from tests.cache.test_keys import Spy


def files_reached_from(root):
    spy = Spy()
    CodeDigests(spy).of((root,))
    return spy.seen


def own_prefix(task):
    """As in tasks/embedding, for tasks/embedding.py and tasks/embedding_head.py."""
    return TASKS[task].module.removesuffix(".task").replace(".", "/")


@pytest.mark.parametrize("user", [*TASKS, "fixtures"])
def test_a_tasks_own_files_are_reached_from_that_task_alone(user):
    reached = files_reached_from(TASKS[user].module if user in TASKS else user)
    owners = {task for task in TASKS if any(f.startswith(own_prefix(task)) for f in reached)}
    assert owners == {user} & set(TASKS)
