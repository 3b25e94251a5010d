"""`rota.submit` and its handles, judged by what the command line says of the same jobs."""

import datetime
import os
import re
import signal
import threading
from importlib import metadata
from pathlib import Path

import pytest

import rota
from support import PATIENCE_S, ROTA, Cluster, kill, until


def test_the_wheel_has_the_binary_itself_at_the_modules_version(new_cluster: Cluster) -> None:
    with open(ROTA, "rb") as command:
        assert command.read(4) == b"\x7fELF"
    assert new_cluster.run("--version").split() == ["rota", rota.__version__]
    assert metadata.version("rota") == rota.__version__
    pyproject = Path(__file__).parents[3] / "pyproject.toml"
    assert f"rota-{rota.__version__}.data/scripts" in pyproject.read_text()


def test_a_first_job_starts_a_cluster(new_cluster: Cluster, capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(rota.UnreachableError, match="no manager answers"):
        rota.jobs()
    job = rota.submit(["echo", "hello", 1]).wait()
    assert (job.state, job.exit_code, job.logs()) == ("succeeded", 0, "hello 1\n")
    assert "starting a cluster on this machine" in capsys.readouterr().err


def test_a_cluster_that_cannot_start_says_why(new_cluster: Cluster) -> None:
    new_cluster.home.mkdir()
    (new_cluster.home / "rota.toml").write_text("no_such_key = 1\n")
    with pytest.raises(rota.InvalidError, match="no_such_key"):
        rota.submit("true")


def test_keywords_make_the_job_that_the_same_options_make(cluster: Cluster) -> None:
    job = rota.submit(
        ["true"],
        name="--odd name",
        array=range(10, 0, -3),
        cpus=0.5,
        mem="1G",
        time=datetime.timedelta(minutes=90),
        priority="high",
        resource={"licence": 2},
        wait_for_node=True,
        hold=True,
        no_requeue=False,
        pool=None,
    )
    options = "--array=1-10:3 --cpus=0.5 --mem=1G --time=90m --priority=high --resource=licence=2 --wait-for-node"
    typed = cluster.run("submit", "--name=--odd name", "--hold", *options.split(), "--", "true").strip()
    expected = cluster.json("job", typed)
    for field in ("name", "array", "request", "time_limit_s", "priority", "state", "reason", "pool"):
        assert getattr(job, field) == expected[field]


def test_every_option_in_the_help_is_a_keyword(new_cluster: Cluster) -> None:
    names = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", new_cluster.run("submit", "--help"), re.MULTILINE))
    keywords = {name.replace("-", "_"): None for name in names - {"file", "json", "help", "dry-run"}}
    assert len(keywords) > 30
    with pytest.raises(rota.InvalidError, match="there is no command"):
        rota.submit([], **keywords)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("mem", "lots"), ("cpus", 64), ("pool", "nowhere"), ("array", "5-1"), ("per_node", 2), ("after", 999)],
)
def test_errors_have_the_command_lines_messages(cluster: Cluster, keyword: str, value: str | int) -> None:
    with pytest.raises(rota.Error) as raised:
        rota.submit(["true"], **{keyword: value})
    said = cluster.refusal("submit", f"--{keyword.replace('_', '-')}={value}", "--", "true")
    assert str(raised.value) == said.splitlines()[0].split(": ", 1)[1]


def test_a_wrong_call_is_refused_before_a_cluster_is_started(new_cluster: Cluster) -> None:
    for kind, message, keywords in [
        (TypeError, "did you mean cpus", {"cpu": 2}),
        (TypeError, "True or False", {"hold": "no"}),
        (TypeError, "text or a number", {"mem": True}),
        (TypeError, "either a command or a script", {"script": "run.sh"}),
        (ValueError, "array is empty", {"array": range(0)}),
        (ValueError, "NUL", {"env": {"A": "b\0C=d"}}),
        (ValueError, "entry 1 of each_line", {"each_line": ["a", "b\nc"]}),
    ]:
        with pytest.raises(kind, match=message):
            rota.submit(["true"], **keywords)
    with pytest.raises(ValueError, match="the shell would run"):
        rota.submit("cat {}", each_line=["a"])
    assert not new_cluster.home.exists()


def test_a_script_a_list_and_a_dependency(cluster: Cluster) -> None:
    script = cluster.folder / "greet.sh"
    script.write_text('#!/bin/sh\n#ROTA --name greeter\necho "$WORD $1"; echo oops >&2\n')
    first = rota.submit(script=[script, "{}"], each_line=["ann", "b, c"], env={"WORD": "hi"}, hold=True)
    second = rota.submit("echo after", after=[first])
    assert f"job {first.id}" in second.why()
    assert rota.jobs() == [first, second]

    first.release()
    assert second.wait(check=True).started_at >= first.finished_at
    assert (first.name, first.logs(), first.logs(stderr=True)) == ("greeter", "hi ann\nhi b, c\n", "oops\noops\n")
    assert [(task.entry, task.node, task.logs()) for task in first.tasks()][1] == ("b, c", "first", "hi b, c\n")
    assert (rota.jobs(), rota.jobs(all=True), rota.job("last")) == ([], [first, second], second)
    with pytest.raises(rota.NotFoundError):
        rota.job(99)
    with pytest.raises(rota.NotFoundError, match="has no task 7"):
        first.task(7)


def test_failed_tasks_are_retried_one_or_all(cluster: Cluster) -> None:
    job = rota.submit('[ "$ROTA_ATTEMPT" -gt 1 ] || exit "$ROTA_TASK_ID"', array=range(4))
    with pytest.raises(rota.JobError, match=f"job {job.id} failed"):
        job.wait(check=True)
    assert [task.exit_code for task in job.tasks()] == [0, 1, 2, 3]

    task = job.task(1)
    assert task.retry() == 1
    assert (task.wait().state, task.attempt) == ("succeeded", 2)
    assert job.wait().retry(exit_code=2) == 1
    assert [task.index for task in job.wait().tasks("failed")] == [3]
    assert job.retry(mem="1G") == 1
    assert job.wait(check=True).counts["succeeded"] == 4


def test_a_job_is_updated_signalled_and_cancelled(cluster: Cluster) -> None:
    job = rota.submit(["sleep", 1000], array=range(3), time="1h", hold=True)
    job.update(time="2h", name="longer")
    assert (job.time_limit_s, job.name) == (7200, "longer")
    with pytest.raises(TypeError, match="there is no option gang"):
        job.update(gang=2)

    job.release()
    until(lambda: job.counts["running"] == 3)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.1)
    first, second, _ = job.tasks()
    first.cancel()
    second.signal(signal.SIGKILL)
    assert (first.wait().state, second.wait().exit_code, job.done()) == ("cancelled", 137, False)
    job.cancel()
    assert job.wait().counts["cancelled"] == 2


def test_a_wait_lets_other_threads_run_and_outlasts_a_restart(cluster: Cluster) -> None:
    job = rota.submit(["true"], hold=True)

    def restart_and_release() -> None:
        kill(cluster.manager_pid())
        job.release()

    threading.Timer(0.2, restart_and_release).start()
    assert job.wait(timeout=PATIENCE_S, progress=False).state == "succeeded"


def test_ctrl_c_ends_a_wait_and_leaves_the_job(cluster: Cluster) -> None:
    client = cluster.python("""
        import rota
        job = rota.submit(["sleep", "1000"])
        print(job.id, flush=True)
        job.wait()
    """)
    job = rota.job(int(client.stdout.readline()))
    until(lambda: job.state == "running")
    client.send_signal(signal.SIGINT)
    # The call that it is in would return only after 30 seconds.
    assert "KeyboardInterrupt" in client.communicate(timeout=25)[1]
    assert job.refresh().state == "running"


def test_a_forked_child_can_submit(cluster: Cluster) -> None:
    first = rota.submit(["true"])
    if (child := os.fork()) == 0:
        os._exit(rota.submit(["true"]).wait().id - first.id)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
