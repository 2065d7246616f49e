#!/bin/bash
# Process 1 of the throw-away cluster, inside its own namespaces. Everything ends when its standard input does.
# Arguments: the tools' folder, the state folder, then the cgroup hierarchies.
set -euo pipefail
if (($$ != 1)); then
  echo "This would mount over the machine's own folders. Run npm run test:kubernetes instead." >&2
  exit 1
fi
tools=$1 state=$2
shift 2
cd "$state"

mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in "$@"; do
  path=/sys/fs/cgroup/${controllers#name=}
  mkdir "$path"
  mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$path"
  if [[ $controllers == *,* ]]; then for alias in ${controllers//,/ }; do ln -s "$path" "/sys/fs/cgroup/$alias"; done; fi
done
mount -t tmpfs tmpfs /run
mkdir -p lib log bin sysctl
mount --bind lib /var/lib
mount --bind log /var/log

# The kubelet insists on these values, which belong to the whole machine. It is shown copies.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"sysctl/${name##*/}"
  mount --bind -o ro "sysctl/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /

debian=$tools/debian
libraries=$(echo "$debian"/usr/lib/*-linux-gnu)
for name in iptables iptables-save iptables-restore; do ln -s "$debian/usr/sbin/xtables-nft-multi" "bin/$name"; done
ln -s "$debian/bin/busybox" bin/ip
export PATH=$state/bin:$tools/conda/bin:$debian/usr/bin:$debian/usr/sbin:/usr/bin:/bin
export LD_LIBRARY_PATH=$libraries XTABLES_LIBDIR=$libraries/xtables KUBECONFIG=$state/kubeconfig HOME=$state

echo node >/proc/sys/kernel/hostname
ip link set lo up
ip link add pods type bridge
# A bridge otherwise takes the lowest address among its ports, which changes as pods come and go.
ip link set pods address 02:00:00:00:00:01
ip address add 10.244.0.1/24 dev pods
ip link set pods up
ip route add 10.96.0.0/16 dev pods
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

start() { "$@" >"log/$1.log" 2>&1 </dev/null & }
await() {
  local deadline=$((SECONDS + 240))
  until "$@" >log/await.log 2>&1; do
    if ((SECONDS > deadline)); then
      echo "Gave up waiting for: $*" >&2
      tail -n 15 log/*.log >&2
      exit 1
    fi
    sleep 1
  done
}

start containerd --config containerd.toml
start etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --advertise-address 10.244.0.1 \
  --service-cluster-ip-range 10.96.0.0/16 --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-account-issuer https://kubernetes.default.svc --service-account-key-file accounts.key \
  --service-account-signing-key-file accounts.key --kubelet-preferred-address-types InternalIP

await ctr version
while read -r archive; do ctr --namespace k8s.io images import "$archive" >>log/images.log; done <images.txt

await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
  --service-account-private-key-file accounts.key --root-ca-file certificates/apiserver.crt \
  --flex-volume-plugin-dir /var/lib/volume-plugins --pvclaimbinder-sync-period 2s
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.json --node-ip 10.244.0.1
start kube-proxy --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0 --oom-score-adj 0 \
  --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
start coredns -conf Corefile

await kubectl apply --filename volumes.json
await kubectl wait --for condition=Ready node/node --timeout 5s
echo ready
read -r || true
