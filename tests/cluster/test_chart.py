"""The Helm chart, on a real kubelet and containerd, with a real Prometheus."""

import functools
import json
import os
import re
import subprocess
import unittest
from pathlib import Path
from typing import ClassVar

from cluster import node, prometheus
from cluster.host import attempt, documented, shell, wait_until, write
from cluster.images import WORKLOAD, image
from cluster.prometheus import Json
from rig.checkout import ROOT

CHART = "docs/deployment/helm"
POLICY = "* max priority high\n* default memory-limit 10%\n"
VALIDATE = """
import * as models from "@kubernetes-models/prometheus-operator/monitoring.coreos.com/v1";
for (const object of JSON.parse(process.argv[1])) new models[object.kind](object).validate();
"""


def operators_objects() -> dict[str, Json]:
    text = shell(f"""helm template warpshim {CHART} --set image=any \
        --api-versions monitoring.coreos.com/v1 --show-only templates/prometheus.yaml |
        kubectl label --local -f - -o json read=yes | jq --slurp""")
    return {it["kind"]: it for it in json.loads(text)}


def set_policy(text: str) -> None:
    write("/run/policy.conf", text)
    shell(documented("helm upgrade").replace("=policy.conf", "=/run/policy.conf"))
    on_node = "cat /run/warpshim/policy.conf"
    wait_until("the node has the policy", lambda: attempt(on_node) == (True, text))


def apply(command: str) -> None:
    """With our images in the manifest."""
    *_, manifest = command.split()
    text = (ROOT / manifest).read_text().replace("your-image", WORKLOAD)
    text = text.replace("image: warpshim", f"image: {image()}")
    shell(command.replace(manifest, "-"), text)


def answers(namespace: str, pod: str, count: int) -> list[str]:
    def lines() -> list[str] | None:
        is_there, log = attempt(f"kubectl --namespace {namespace} logs {pod}")
        numbers = [line for line in log.splitlines() if line.isdigit()]
        return numbers if is_there and len(numbers) >= count else None

    return wait_until(f"{pod} has answered", lines)[:count]


def start_restricted(name: str, limits: dict[str, int]) -> None:
    """A pod with the least rights, and no way to know its name or its namespace."""
    security = {
        "runAsUser": 4321,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "app", "image": WORKLOAD, "args": ["python3", "train.py"]}
    spec = {
        "automountServiceAccountToken": False,
        "hostname": "other",
        "containers": [{**container, "securityContext": security, "resources": {"limits": limits}}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    shell("kubectl --namespace restricted create -f -", json.dumps(pod))


def start_pods_without_the_plugin() -> None:
    """One of them goes on running, in the namespace `before`, while the chart is installed."""
    shell("kubectl create namespace before && kubectl config set-context test --namespace before")
    wait_until("it may have pods", lambda: attempt("kubectl get serviceaccount default")[0])
    apply(documented("kubectl apply -f docs/deployment/kubernetes/node"))
    shell("kubectl rollout status daemonset/warpshim")
    apply(documented("kubectl apply -f docs/deployment/kubernetes/pods"))
    assert answers("before", "serve", 3) == ["0", "0", "1"]
    assert answers("before", "train", 3) == ["0", "1", "0"]
    assert "before/train" in shell(documented("kubectl exec daemonset"))
    shell("""kubectl delete pod/train daemonset/warpshim --grace-period=1
        kubectl config set-context test --namespace default""")


def offered() -> str:
    path = "{.status.allocatable.warpshim/shim}"
    return shell(f"kubectl get node {node.NAME} -o jsonpath='{path}'")


class Chart(unittest.TestCase):
    kubelet: ClassVar[subprocess.Popen[bytes]]

    @classmethod
    def setUpClass(cls) -> None:
        cls.kubelet = node.start_all(Path(os.environ["CLUSTER_TOOLS"]))
        shell("""kubectl create namespace restricted
            kubectl label namespace restricted pod-security.kubernetes.io/enforce=restricted""")
        start_pods_without_the_plugin()
        shell(documented("helm install"))
        set_policy(POLICY)
        shell("kubectl --namespace warpshim rollout status daemonset/warpshim")
        apply(documented("kubectl apply -f docs/deployment/kubernetes/with-chart"))
        objects = operators_objects()
        prometheus.start_for(objects["PodMonitor"], objects["PrometheusRule"])

    @classmethod
    def tearDownClass(cls) -> None:
        shell(f"""{documented("helm uninstall")}
            kubectl delete daemonsets,pods --all --all-namespaces --grace-period=1""")

    def test_pods_with_one_line_take_turns_and_keep_their_limits(self) -> None:
        self.assertEqual(answers("default", "serve", 3), ["0", "0", "1"])
        self.assertEqual(answers("default", "train", 3), ["0", "1", "0"])
        waits = 'warpshim_job_wait_seconds_total{pod="train"} > 0'
        [labels] = wait_until("training has made way", lambda: prometheus.query(waits))
        names = ["namespace", "container", "job", "instance", "Hostname"]
        expected = ["default", "trainer", "warpshim", node.NAME, node.NAME]
        self.assertEqual([labels[it] for it in names], expected)
        self.assertRegex(shell(documented("kubectl exec --namespace")), r"serve .* high")
        self.assertTrue(prometheus.query('warpshim_job_weight{namespace="before",pod="serve"}'))

        on_node = "kubectl --namespace warpshim exec daemonset/warpshim -- warpshim"
        for command in ("usage", "set train --weight 2", "suspend train", "resume train"):
            self.assertIn("train", shell(f"{on_node} {command}"))

        # What `exec` starts has the container's limit, of which 100 MiB are taken.
        asked = "device 0\nallocate 1000\nallocate 800\n"
        self.assertEqual(shell("kubectl exec -i serve -- worker", asked).split(), list("001"))

    def test_a_restricted_pod_gets_the_policy_after_the_kubelet_has_restarted(self) -> None:
        self.kubelet.kill()
        self.kubelet.wait()
        logs = "kubectl --namespace warpshim logs daemonset/warpshim"
        Chart.kubelet = node.start_kubelet()
        wait_until("it has registered again", lambda: attempt(logs)[1].count("can ask for") > 1)
        wait_until("the node offers the resource", lambda: offered() == "1k")

        start_restricted("asks", {"warpshim/shim": 1})
        self.assertEqual(answers("restricted", "asks", 2), ["0", "0"])
        refused = 'warpshim_usage_refused_allocations_total{namespace="restricted"} == 1'
        [labels] = wait_until("its refusal shows", lambda: prometheus.query(refused))
        self.assertEqual(
            [labels[it] for it in ("pod", "container", "user")], ["asks", "app", "4321"]
        )

        shell("kubectl --namespace restricted delete pod asks --grace-period=1")
        shell("rm -f /var/log/containers/asks_*")
        later = f"timestamp({refused.split()[0]}) > {shell('date +%s').strip()} + 2"
        wait_until(
            "a deleted pod's last figures keep their labels", lambda: prometheus.query(later)
        )

    def test_a_pod_that_does_not_ask_is_left_alone(self) -> None:
        start_restricted("bare", {})
        answers("restricted", "bare", 1)
        answers("default", "serve", 1)
        maps = "-- cat /proc/self/maps"
        self.assertIn("libwarpshim", shell(f"kubectl exec serve {maps}"))
        self.assertNotIn("libwarpshim", shell(f"kubectl --namespace restricted exec bare {maps}"))
        shell("kubectl --namespace restricted delete pod bare --grace-period=1")

    def test_a_quota_keeps_a_namespace_out(self) -> None:
        shell("kubectl --namespace restricted create quota none --hard=requests.warpshim/shim=0")
        counted = "kubectl --namespace restricted get quota none -o jsonpath={.status.used}"
        wait_until("the quota counts", lambda: shell(counted))
        with self.assertRaisesRegex(AssertionError, "exceeded quota"):
            start_restricted("over", {"warpshim/shim": 1})
        shell("kubectl --namespace restricted delete quota none")

    def test_every_query_of_the_dashboard_has_an_answer(self) -> None:
        maps = shell("kubectl --namespace warpshim get configmap -l grafana_dashboard=1 -o json")
        dashboard = json.loads(json.loads(maps)["items"][0]["data"]["warpshim.json"])
        values = {"$node": node.NAME, "$namespace": "default", "$__rate_interval": "1m"}
        queries = [it["expr"] for panel in dashboard["panels"] for it in panel["targets"]]
        self.assertGreater(len(queries), 10)
        for text in queries:
            filled = re.sub(r"\$\w+", lambda name: values[name[0]], text)
            wait_until(f"{filled} has an answer", functools.partial(prometheus.query, filled))
        for variable in dashboard["templating"]["list"][1:]:
            metric, label = re.findall(r"\w+", variable["query"])[1:]
            found = prometheus.ask(f"label/{label}/values", **{"match[]": metric})
            self.assertIn(values[f"${variable['name']}"], found)

    def test_the_alerts_tell_of_their_causes_and_of_nothing_else(self) -> None:
        def raised(name: str) -> list[Json]:
            return wait_until(f"{name} is raised", lambda: prometheus.alerts(name))

        # The target that is down is the test's own, with the label that the node's has.
        raised("WarpshimDown")
        self.assertTrue(prometheus.query(f'up{{job="warpshim",instance="{node.NAME}"}} == 1'))
        refused = {it["labels"].get("pod") for it in raised("WarpshimAllocationRefused")}
        self.assertNotIn("train", refused)
        for name in ("BadPolicy", "LedgerUnreadable", "JobUnmeasured"):
            self.assertEqual(prometheus.alerts(f"Warpshim{name}"), [])

        Path("/run/warpshim/GPU-other.ledger").mkdir()
        [alert] = raised("WarpshimLedgerUnreadable")
        self.assertIn(f"GPU-other on {node.NAME}", alert["annotations"]["summary"])
        Path("/run/warpshim/GPU-other.ledger").rmdir()
        set_policy("* max priority urgent\n")
        raised("WarpshimBadPolicy")
        self.assertEqual(Path("/run/warpshim/policy.last-good").read_text(), POLICY)
        set_policy(POLICY)

        # The causes of the other two are not staged, so they get thresholds that any job meets.
        [group] = prometheus.ask("rules")["groups"]
        self.assertEqual({rule["health"] for rule in group["rules"]}, {"ok"})
        rules = {rule["name"]: rule["query"] for rule in group["rules"]}
        for name, test in (("WarpshimJobUnmeasured", "== 0"), ("WarpshimJobStarved", "> 0.95")):
            self.assertIn(test, rules[name])
            met = rules[name].replace(test, ">= 0")
            wait_until(f"{met} has an answer", functools.partial(prometheus.query, met))

    def test_what_is_rendered_meets_the_schemas(self) -> None:
        for values in ("", "--set nodeSelector=null,tolerations=null,prometheus.labels.a=1"):
            shell(f"""helm lint --strict {CHART} --set image=any {values}
                helm template other {CHART} --set image=any {values} |
                    kubectl create --dry-run=server --validate=strict -f -""")
        objects = json.dumps(list(operators_objects().values()))
        words = ["node", "--input-type=module", "--eval", VALIDATE, objects]
        subprocess.run(words, cwd=os.environ["OPERATOR_SCHEMAS"], check=True)
        for values, complaint in (("", "say which image"), ("--set image=a,polcy=b", "polcy")):
            is_accepted, printed = attempt(f"helm template other {CHART} {values}")
            self.assertFalse(is_accepted)
            self.assertIn(complaint, printed)
