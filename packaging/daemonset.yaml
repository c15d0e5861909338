# docs/deploy.md says how to build the image, and how far this file has been tested.
apiVersion: v1
kind: ConfigMap
metadata:
  name: limiter
  namespace: kube-system
data:
  limiter.toml: |
    iface = "eth0"
    pin = "/sys/fs/bpf/limiter"

    [[rule]]
    name = "web"
    port = 30080
    unit = "connections"
    rate = "20/s"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: limiter
  namespace: kube-system
spec:
  selector:
    matchLabels: { app: limiter }
  updateStrategy:
    # Two agents cannot share a pin, so the old pod goes first. The pin covers the time between.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  template:
    metadata:
      labels: { app: limiter }
    spec:
      hostNetwork: true
      # Without it, a Redis that is named by its Service would not resolve.
      dnsPolicy: ClusterFirstWithHostNet
      # A tainted node takes traffic too.
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux }
      containers:
        - name: limiter
          image: registry.example/limiter:0.2.0
          command: [limiter-agent, --config, /etc/limiter/limiter.toml]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN]
            # The runtimes' default profile forbids writing under /sys/fs/bpf.
            appArmorProfile: { type: Unconfined }
            # Some runtimes' default profile forbids bpf() without SYS_ADMIN.
            seccompProfile: { type: Unconfined }
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: 9747, path: /healthz }
          volumeMounts:
            - { name: config, mountPath: /etc/limiter, readOnly: true }
            - { name: bpffs, mountPath: /sys/fs/bpf }
            - { name: state, mountPath: /var/lib/limiter }
            - { name: run, mountPath: /run/limiter }
      volumes:
        - { name: config, configMap: { name: limiter } }
        - { name: bpffs, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: state, hostPath: { path: /var/lib/limiter, type: DirectoryOrCreate } }
        - { name: run, emptyDir: {} }
