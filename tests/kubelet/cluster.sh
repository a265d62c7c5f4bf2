# Starts a Kubernetes cluster of one node in the working directory.

if (($$ != 1)); then
  echo "This mounts over the machine's own folders. Only tests/kubelet/run may source it, in its private namespaces." >&2
  exit 1
fi

node=10.99.0.1 image=apportion.test/spark:1
export PATH=$APPORTION_TEST_PROGRAMS:$PATH KUBECONFIG=$PWD/kubeconfig KUBECACHEDIR=$PWD/cache

retry() {
  for _ in {1..300}; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.5
  done
  echo "gave up on: $*" >&2
  return 1
}

ip link set lo up
ip addr add "$node/32" dev lo
controllers=$(awk '$3 == "cgroup" { sub(/^rw,(no[a-z]*,|relatime,)*/, "", $4); print $2 "=" $4 }' /proc/mounts)
umount --lazy /sys/fs/cgroup # A JVM fails on mounts that are outside its cgroup namespace.
mount -t sysfs sysfs /sys
for folder in /sys/fs/cgroup /run /var/lib /var/log; do
  mount -t tmpfs private "$folder"
done
for controller in $controllers; do
  mkdir -p "${controller%%=*}"
  mount -t cgroup -o "${controller#*=}" cgroup "${controller%%=*}"
done
mount --make-rshared /
# The kubelet sets these, and they are the whole machine's.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
  cat "/proc/sys/$setting" >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done

token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
etcd --data-dir /var/lib/etcd &>etcd.log &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address="$node" --secure-port=16443 \
  --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:16443 \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --kubelet-preferred-address-types=InternalIP --service-cluster-ip-range=10.96.0.0/24 &>api-server.log &
retry test -s certs/apiserver.key
{
  kubectl config set-cluster test --server https://127.0.0.1:16443 --certificate-authority "$PWD/certs/apiserver.crt" --embed-certs
  kubectl config set-credentials test --token "$token"
  kubectl config set-context test --cluster test --user test
  kubectl config use-context test
} >/dev/null
retry kubectl get --raw /readyz
kube-scheduler --kubeconfig kubeconfig --secure-port=0 --leader-elect=false &>scheduler.log &
kube-controller-manager --kubeconfig kubeconfig --secure-port=0 --leader-elect=false --root-ca-file certs/apiserver.crt \
  --controllers=serviceaccount-controller,garbage-collector-controller,root-ca-certificate-publisher-controller &>controllers.log &

mkdir cni
echo '{"cniVersion":"0.3.1","name":"lo","plugins":[{"type":"loopback"}]}' >cni/lo.conflist
cat >containerd.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$image"
restrict_oom_score_adj = true
disable_apparmor = true
stream_server_address = "127.0.0.1"
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "$PWD/cni"
TOML
containerd --config containerd.toml &>containerd.log &
retry ctr version
ctr --namespace k8s.io images import image.tar >/dev/null

cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# For attaching to pods. Only the test can reach its network namespace.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
healthzPort: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 10Mi }
YAML
kubelet --config kubelet.yaml --kubeconfig kubeconfig --hostname-override node --node-ip "$node" &>kubelet.log &
retry kubectl wait --for=condition=Ready node/node --timeout=1s
kubectl taint node node node.kubernetes.io/not-ready- >/dev/null
