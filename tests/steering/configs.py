"""Configs for `tasks.py`, and what results.db says of their runs."""

import json

DB = ("-d", "results.db")


def defaults(endpoint):
    return {
        "imports": ["tests.steering.tasks"],
        "agent_config": {"tools": ["mail", "wire"]},
        "openai_clients": {"default": {"base_url": endpoint.url, "model": "m"}},
    }


def chat(reply, **more):
    """The endpoint gives `reply`, which is text or a Reply's fields."""
    prompt = reply if isinstance(reply, str) else json.dumps(reply)
    return {"task": "chat", "task_config": {"prompt": prompt}, **more}


def calling(tool, **arguments):
    return {"calls": [[tool, arguments]]}


def of(task, *values, seconds=None):
    return {"task": task, "task_config": {"values": values, "seconds": seconds}}


def write_batch(project, endpoint, runs, needs=None, **batch_config):
    items = [
        {"run_id": run_id, "config": config, "depends_on": (needs or {}).get(run_id, [])}
        for run_id, config in runs.items()
    ]
    project.write("batch.yaml", {"batch_config": batch_config, "defaults": defaults(endpoint), "runs": items})


def waits(project):
    rows = project.rows("SELECT run_id, waiting FROM runs WHERE waiting NOT NULL")
    return {run_id: json.loads(text) for run_id, text in rows}


def output(project, run_id):
    [(text,)] = project.rows("SELECT output FROM runs WHERE run_id = ?", run_id)
    return json.loads(text)


def crash(command):
    server = command.server()
    server.kill()
    command.kill()
