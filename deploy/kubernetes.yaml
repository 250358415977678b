# Hubcap on AKS, signed in by workload identity and scaled by KEDA on its blob checkpoints.
# This file has not been applied to a cluster. Replace the client id, the image and the Azure names.
#
# The identity needs Azure Event Hubs Data Receiver on the hub, Storage Blob Data Contributor on the
# container, and federated credentials for this service account and for KEDA's operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hubcap
  annotations:
    azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hubcap
data:
  hubcap.toml: |
    [connections.plant]
    auth = "default_credential"
    namespace_host = "plant.servicebus.windows.net"
    event_hub = "readings"
    consumer_group = "hubcap"

    [connections.plant.checkpoint]
    store = "blob"
    account_name = "plantstate"
    container = "checkpoints"

    [functions.readings]
    type = "consume"

    [destinations.splunk]
    type = "splunk_hec"
    url = "https://splunk.example.com:8088"
    token = { file = "/run/secrets/splunk/token" }

    [pipelines.readings]
    source = "readings"
    to = ["splunk"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hubcap
spec:
  selector:
    matchLabels:
      app: hubcap
  template:
    metadata:
      labels:
        app: hubcap
        azure.workload.identity/use: "true"
    spec:
      serviceAccountName: hubcap
      # Longer than the drain timeout, the last checkpoint and the release of ownership together.
      terminationGracePeriodSeconds: 45
      containers:
        - name: hubcap
          image: example.azurecr.io/hubcap:0.1.0
          ports:
            - name: http
              containerPort: 9090
          # Alert on /healthz. It is no liveness probe: a restart does not mend a destination that is down.
          livenessProbe:
            tcpSocket:
              port: http
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
          volumeMounts:
            - name: config
              mountPath: /etc/hubcap
            - name: splunk
              mountPath: /run/secrets/splunk
      volumes:
        - name: config
          configMap:
            name: hubcap
        - name: splunk
          secret:
            secretName: splunk
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: hubcap
spec:
  podIdentity:
    provider: azure-workload
    identityId: 00000000-0000-0000-0000-000000000000
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: hubcap
spec:
  scaleTargetRef:
    name: hubcap
  minReplicaCount: 1
  # More instances than partitions would stand idle.
  maxReplicaCount: 8
  triggers:
    - type: azure-eventhub
      authenticationRef:
        name: hubcap
      metadata:
        # KEDA puts these two into the blobs' path as they are spelled here, so write them in lower case.
        eventHubNamespace: plant
        eventHubName: readings
        consumerGroup: hubcap
        storageAccountName: plantstate
        blobContainer: checkpoints
        checkpointStrategy: blobMetadata
        # Checkpoints trail by up to five seconds, so set this well above five seconds of events.
        unprocessedEventThreshold: "50000"
