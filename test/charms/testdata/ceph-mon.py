#!/usr/bin/python3
"""Stands in for the ceph-mon charm, on a machine where the ceph command works.

It keeps to that charm's wire format. A user gets no right that was not asked for.
"""
import json
import os
import subprocess


def run(*args, stdin=None):
    return subprocess.run(args, input=stdin, check=True, capture_output=True, text=True).stdout.strip()


def tool(name, *args):
    return json.loads(run(name, "--format=json", *args))


def carry_out(op):
    if op["op"] == "create-pool":
        if not isinstance(op["replicas"], int):
            raise ValueError("replicas is no number")
        if op["name"] == "refused":
            raise ValueError("there is no room for the pool")
        # There is one OSD, so the number of replicas stays as it is.
        run("ceph", "osd", "pool", "create", op["name"])
        run("ceph", "osd", "pool", "application", "enable", op["name"], op.get("app-name", "unknown"))
    elif op["op"] == "set-key-permissions":
        run("ceph", "auth", "caps", "client." + op["client"], *op["permissions"])
    else:
        raise ValueError("unknown operation " + op["op"])


def serve(unit):
    bag = tool("relation-get", "-", unit)
    if "broker_req" not in bag:
        return
    user = "client." + bag.get("application-name", os.environ["JUJU_REMOTE_APP"])
    answer = {
        "key": run("ceph", "auth", "get-or-create-key", user),
        "auth": "cephx",
        "ceph-public-address": tool("network-get", "client", "--bind-address"),
    }
    request = json.loads(bag["broker_req"])
    response = {"exit-code": 0, "request-id": request["request-id"]}
    try:
        if request["api-version"] != 1:
            raise ValueError("unknown api-version")
        for op in request["ops"]:
            carry_out(op)
    except (ValueError, subprocess.CalledProcessError) as error:
        response.update({"exit-code": 1, "stderr": str(getattr(error, "stderr", error))})
    answer["broker-rsp-" + bag["unit-name"].replace("/", "-")] = json.dumps(response)
    run("relation-set", "--file", "-", stdin=json.dumps(answer))


if os.environ["JUJU_DISPATCH_PATH"] == "hooks/client-relation-changed" and os.environ.get("JUJU_REMOTE_UNIT"):
    serve(os.environ["JUJU_REMOTE_UNIT"])
run("status-set", "active")
