"""A Kubernetes cluster of one node, with containerd, in the tests' own network namespace."""

import json
import subprocess
from pathlib import Path

from cluster import gpu
from cluster.host import attempt, shell, start, wait_until, write
from cluster.images import REGISTRY

NAME = "gpu-node"
# On a bridge that leads nowhere. The API server refuses to advertise loopback.
ADDRESS = "10.88.0.1"
STATE = "/var/lib/cluster"
TOKEN = "for-tests"
# The kubelet writes these, which hold for the whole machine, unless they already read so.
TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{REGISTRY}/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "{{tools}}/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.base_runtime_spec = "{STATE}/with-gpu.json"
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"nodefs.available": "0%"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "1s",
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "syncFrequency": "2s",
}
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "bridge",
    "isGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"},
}


def start_control_plane() -> None:
    shell(f"""mkdir -p {STATE} && cd {STATE}
        ip link add cni0 type bridge && ip address add {ADDRESS}/24 dev cni0 && ip link set cni0 up
        openssl genrsa -out accounts.key 2048
        echo {TOKEN},admin,1,system:masters >tokens
        kubectl config set-cluster test --server=https://127.0.0.1:6443 --insecure-skip-tls-verify
        kubectl config set-credentials admin --token={TOKEN}
        kubectl config set-context test --cluster=test --user=admin
        kubectl config use-context test""")
    start("etcd", "--data-dir /run/etcd")
    start(
        "kube-apiserver",
        f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir={STATE} \
        --token-auth-file={STATE}/tokens --service-account-issuer=test \
        --service-account-{{key,signing-key}}-file={STATE}/accounts.key \
        --advertise-address={ADDRESS} --service-cluster-ip-range=10.89.0.0/24 \
        --kubelet-preferred-address-types=InternalIP""",
    )
    wait_until("the API server is ready", lambda: attempt("kubectl get --raw /readyz")[0])
    alone = "--kubeconfig=$KUBECONFIG --leader-elect=false --secure-port=0"
    start("kube-scheduler", alone)
    start("kube-controller-manager", f"{alone} --root-ca-file={STATE}/apiserver.crt")


def start_runtime(tools: Path) -> None:
    """Every container gets the GPU, as where NVIDIA's runtime is the default."""
    spec = json.loads(shell("ctr oci spec"))
    del spec["process"]["rlimits"]
    spec["process"]["env"] = gpu.edits().variables
    for source, target in gpu.edits().mounts.items():
        spec["mounts"].append({"source": source, "destination": target, "options": ["rbind"]})
    write(f"{STATE}/with-gpu.json", json.dumps(spec))
    write("/etc/cni/net.d/pods.conf", json.dumps(NETWORK))
    write("/etc/containerd/config.toml", CONTAINERD.format(tools=tools))
    start("containerd")
    wait_until("containerd answers", lambda: attempt("ctr version")[0])
    images = shell(f"podman images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' '{REGISTRY}/*'")
    names = " ".join(name for name in images.split() if name.startswith(REGISTRY))
    shell(f"podman save --multi-image-archive {names} | ctr --namespace k8s.io images import -")


def start_kubelet() -> subprocess.Popen[bytes]:
    return start(
        "kubelet",
        f"""--config={STATE}/kubelet.json --kubeconfig=$KUBECONFIG --hostname-override={NAME} \
        --node-ip={ADDRESS} --node-labels=nvidia.com/gpu.present=true""",
    )


def start_all(tools: Path) -> subprocess.Popen[bytes]:
    """Gives the kubelet."""
    start_control_plane()
    start_runtime(tools)
    for name, value in TUNABLES.items():
        write(f"{STATE}/{name}", f"{value}\n")
        shell(f"mount --bind {STATE}/{name} /proc/sys/{name}")
    write(f"{STATE}/kubelet.json", json.dumps(KUBELET))
    kubelet = start_kubelet()
    ready = f"kubectl wait --for=condition=Ready node/{NAME} && kubectl get serviceaccount default"
    wait_until("the node is ready", lambda: attempt(ready)[0])
    # As NVIDIA's device plugin does with time-slicing.
    offer = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "8"}}})
    shell(f"kubectl patch node {NAME} --subresource=status --patch '{offer}'")
    return kubelet
