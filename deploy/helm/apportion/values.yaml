# The `coordinator` target of deploy/docker/Dockerfile, in a registry of yours. Required.
image: ""
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# A Secret whose key `url` is a postgres:// URL. Required.
databaseSecret: ""

# A Secret whose key `token` is the first admin token. If empty, the chart makes RELEASE-admin. Set it for tools that
# only render the chart, such as Argo CD, or each rendering makes another token.
adminTokenSecret: ""

# A kubernetes.io/tls Secret for the names RELEASE-N.RELEASE.NAMESPACE.svc. Set this or allowPlaintext.
tlsSecret: ""
allowPlaintext: false

# The [cluster] table and the [[tenants]] of the configuration file. The coordinator is given a Role in
# cluster.kubernetes.namespace and in each tenant's namespace, and in no other. Those namespaces must exist. Whoever
# may create a pod in a namespace can read its Secrets, so keep executors out of the release's own.
cluster:
  adapter: kubernetes
  kubernetes:
    # The executors' image, and the namespace of tenants that name none.
    image: ""
    namespace: ""
tenants: []

# A Pod that every executor's is made from.
executorTemplate: {}

# Further variables for the coordinators, such as APPORTION__SERVER__RETENTION.
env: {}

resources:
  requests: { cpu: 250m, memory: 256Mi }
nodeSelector: {}
tolerations: []
