# streamdiv on a Ray cluster, for the KubeRay operator. docs/cluster.md lists the prerequisites:
# an image built with EXTRAS=notify,cluster and PYTHON_VERSION=3.14, a Secret named streamdiv, a broker and PostgreSQL.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamdiv
data:
  streamdiv.toml: |
    broker = "mqtts://broker.example"
    topic = "sites/{site}/{group}/{sensor}"
    http = "0.0.0.0:8750"
    log_format = "json"

    [cluster]
    sites = ["north", "south"]
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: streamdiv
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # sites run on the workers
      include-dashboard: "false"
      disable-usage-stats: "true"
    template:
      metadata:
        labels: &labels
          app.kubernetes.io/part-of: streamdiv
      spec:
        automountServiceAccountToken: false
        enableServiceLinks: false
        containers:
          - name: head
            image: streamdiv:cluster
            env: &ray-auth
              - { name: RAY_AUTH_MODE, value: token }
              - name: RAY_AUTH_TOKEN
                valueFrom: { secretKeyRef: { name: streamdiv, key: RAY_AUTH_TOKEN } }
            resources:
              limits: { cpu: "1", memory: 4Gi }
            securityContext: &hardened
              runAsNonRoot: true
              allowPrivilegeEscalation: false
              capabilities: { drop: [ALL] }
              seccompProfile: { type: RuntimeDefault }
            # The operator's own probes query Ray's dashboard agent, which the image does not have.
            readinessProbe: &head-probe
              tcpSocket: { port: 6379 }
              initialDelaySeconds: 15
              failureThreshold: 12
            livenessProbe: *head-probe
  workerGroupSpecs:
    - groupName: sites
      replicas: 2 # one more than the sites need, so that a lost worker's sites can be rescheduled
      minReplicas: 2
      maxReplicas: 1000
      rayStartParams:
        node-manager-port: "6380"
        object-store-memory: "200000000" # `run` barely uses the object store
      template:
        metadata:
          labels: *labels
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          topologySpreadConstraints:
            - maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: ScheduleAnyway
              labelSelector: { matchLabels: { ray.io/group: sites } }
          containers:
            - name: worker
              image: streamdiv:cluster
              env: *ray-auth
              resources:
                limits: { cpu: "4", memory: 16Gi }
              securityContext: *hardened
              readinessProbe: &worker-probe
                tcpSocket: { port: 6380 }
                initialDelaySeconds: 15
                failureThreshold: 12
              livenessProbe: *worker-probe
---
# The coordinator joins as a node that runs no site. It sends the settings, secrets included, to the sites.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamdiv
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: streamdiv }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamdiv
        app.kubernetes.io/part-of: streamdiv
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      containers:
        - name: coordinator
          image: streamdiv:cluster
          command: [sh, -c]
          args:
            - >-
              ray start --address=streamdiv-head-svc:6379 --num-cpus=0 --object-store-memory=200000000
              && exec streamdiv run --cluster auto
          env:
            - { name: STREAMDIV_CONFIG, value: /etc/streamdiv/streamdiv.toml }
            - { name: RAY_AUTH_MODE, value: token }
          envFrom:
            - secretRef: { name: streamdiv }
          ports:
            - { name: http, containerPort: 8750 }
          resources:
            limits: { cpu: "1", memory: 4Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # Not /healthz: it fails while any one site is down, which is when the dashboard is needed most.
          readinessProbe:
            tcpSocket: { port: http }
          volumeMounts:
            - { name: config, mountPath: /etc/streamdiv, readOnly: true }
      volumes:
        - name: config
          configMap: { name: streamdiv }
---
apiVersion: v1
kind: Service
metadata:
  name: streamdiv
spec:
  selector: { app.kubernetes.io/name: streamdiv }
  ports:
    - { name: http, port: 8750, targetPort: http }
---
# Ray's traffic is not encrypted, and its ports allow code execution. Only its own pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamdiv
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/part-of: streamdiv }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/part-of: streamdiv }
    - ports:
        - { port: 8750 }
