"""The dashboard service of a system pool: real accounts, two submit hosts, and TLS over a network."""

import json
import shlex

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
# A browser's request, as a program that runs inside a machine.
_REQUEST = """
import http.client, json, ssl, sys
host, method, path, token = sys.argv[1:]
context = ssl.create_default_context(cafile="/tmp/pool.pem")
connection = http.client.HTTPSConnection(host, 9643, context=context)
connection.request(method, "/api/" + path, headers={"Authorization": "Bearer " + token})
response = connection.getresponse()
print(json.dumps([response.status, json.load(response)]))
"""


class Browser:
    def __init__(self, machine, user, host="10.77.0.1"):
        self._machine, self._host = machine, host
        link = machine.run("pyweb login 2> /dev/null", user)
        assert link.startswith("https://m1:9643/?login=")
        self._token = link.partition("login=")[2]
        self._token = self.ask("login", "POST")["token"]

    def ask(self, path, method="GET", status=200):
        command = shlex.join(["python", "-I", "-c", _REQUEST, self._host, method, path, self._token])
        answered, answer = json.loads(self._machine.run(command))
        assert answered == status, answer
        return answer

    def output(self, cluster, query=""):
        return self.ask(f"jobs/{cluster}.0/output?stream=stdout{query}")


def test_each_user_sees_and_does_what_the_commands_allow(network):
    _, central, submitter, _ = network
    for number, machine in enumerate((central, submitter), start=1):
        machine.add_users("ann", "ben")
        machine.run(
            f"ip address add fd77::{number}/64 dev eth0 nodad; pymaster install --no-start --pool-accounts 2"
        )
    central.configure(
        "NUM_CPUS = 2\nMEMORY = 4096\nDAEMON_LIST = $(DAEMON_LIST) DASHBOARD\nDASHBOARD_ADDRESS = *"
    )
    central.run("pymaster start")
    submitter.run(central.run("pymaster invite --role submit").splitlines()[-1])
    for machine in (central, submitter):
        machine.run("pyweb certificate > /tmp/pool.pem")
    assert central.account_of(central.daemons()["dashboard", None]) == "pybatchd"

    central.run("echo secret > secret", "ben")
    own = central.submit("ann", "echo mine", "output = out")
    far = submitter.submit("ann", "echo far", "output = out")
    waiting = central.submit("ann", "true", "hold = true")
    central.wait_for_history(own)
    submitter.wait_for_history(far)
    ann, ben, root = (Browser(central, user) for user in ("ann", "ben", "root"))
    far_ann = Browser(submitter, "ann", host="fd77::1")

    # Homes are private, so only the owner's shadow can have read these. A restart leaves none running.
    central.run("pymaster stop --fast; pymaster start")
    assert ("shadow", "ann") not in central.daemons()
    assert ann.output(own)["text"] == root.output(own)["text"] == "mine\n"
    assert "permission denied" in ben.output(own)["note"]
    central.run("ln -sf /home/ben/secret out", "ann")
    assert ann.output(own) == {"text": "", "note": "Cannot read out: Permission denied."}
    wait_until(lambda: "m2" in central.run("pystatus -schedd -af Name"))
    assert far_ann.output(far)["text"] == "far\n"
    assert far_ann.output(own, "&schedd=m1")["text"] == ""

    ben.ask(f"jobs/{own}.0/rerun", "POST", 403)
    central.run("rm out", "ann")
    again = ann.ask(f"jobs/{own}.0/rerun", "POST")["message"].split()[-1].rstrip(".")
    assert central.wait_for_history(again, "Owner ExitCode") == "ann 0"
    assert "belongs to ann" in ben.ask(f"jobs/{waiting}.0/remove", "POST", 403)["problem"]
    ann.ask(f"jobs/{waiting}.0/remove", "POST")
    assert "by user ann" in central.wait_for_history(waiting, "RemoveReason")
    assert "administrator" in ann.ask("machines/m1/drain", "POST", 409)["problem"]
    root.ask("machines/m1/drain?reason=disk", "POST")
    wait_until(lambda: ann.ask("machine?name=m1")["state"] == "drained")

    central.run(f"kill -9 {central.daemons()['negotiator', None]}")
    [report] = wait_until(lambda: ann.ask("daemons")["reports"])
    assert "Only the pool's administrator" in ann.ask(f"report?name={report['name']}")["text"]
    assert "Its error output" in root.ask(f"report?name={report['name']}")["text"]

    assert "ann" not in central.run("pyweb logins", "ben")
    central.run("pyweb logout ann", "ben", status=1)
    assert central.run("pyweb logout ann") == "Revoked 1 login."
    ann.ask("pool", status=401)
    ben.ask("pool")
