"""A real Prometheus, set up as the Prometheus Operator would for the chart's objects."""

import json
import re
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from cluster.host import start, write

API = "http://127.0.0.1:9090/api/v1"
Json = Any


def snake_case(rule: Json) -> Json:
    return {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in rule.items()}


def start_for(monitor: Json, rules: Json) -> None:
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    selector = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
    meta = "__meta_kubernetes_"
    names = {"namespace": "namespace", "pod": "pod_name", "container": "pod_container_name"}
    of_operator: list[Json] = [
        {
            "action": "keep",
            "source_labels": [f"{meta}pod_container_port_name"],
            "regex": endpoint["port"],
        },
        *({"target_label": label, "source_labels": [meta + it]} for label, it in names.items()),
    ]
    pods = {"role": "pod", "kubeconfig_file": "/run/kubeconfig"}
    job = {
        "job_name": "podMonitor",
        "kubernetes_sd_configs": [{**pods, "selectors": [{"role": "pod", "label": selector}]}],
        "relabel_configs": of_operator + list(map(snake_case, endpoint["relabelings"])),
    }
    # A node whose pod does not answer.
    down = {"job_name": "warpshim", "static_configs": [{"targets": ["127.0.0.1:1"]}]}
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["/run/prometheus/rules.json"],
        "scrape_configs": [job, down],
    }
    write("/run/prometheus/rules.json", json.dumps(rules["spec"]))
    write("/run/prometheus/settings.json", json.dumps(settings))
    start(
        "prometheus",
        """--config.file=/run/prometheus/settings.json --storage.tsdb.path=/run/prometheus/data \
        --web.listen-address=127.0.0.1:9090""",
    )


def ask(path: str, **parameters: str) -> Json:
    """Nothing until it has started. A query that it refuses raises an error."""
    try:
        with urllib.request.urlopen(f"{API}/{path}?{urllib.parse.urlencode(parameters)}") as reply:
            return json.load(reply)["data"]
    except urllib.error.URLError as error:
        if isinstance(error, urllib.error.HTTPError) and error.code != 503:
            raise
        return {}


def query(expression: str) -> list[dict[str, str]]:
    """The labels of each series that has a number."""
    found = ask("query", query=expression).get("result", [])
    return [it["metric"] for it in found if it["value"][1] != "NaN"]


def alerts(name: str) -> list[Json]:
    """Pending or firing."""
    return [it for it in ask("alerts").get("alerts", []) if it["labels"]["alertname"] == name]
