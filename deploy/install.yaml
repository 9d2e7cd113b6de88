apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.offramp.dev
spec:
  group: offramp.dev
  scope: Cluster
  names:
    kind: NodeGroup
    plural: nodegroups
    singular: nodegroup
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: A set of Nodes that Offramp keeps at a size and a version.
        required:
        - spec
        properties:
          spec:
            properties:
              role:
                enum:
                - ControlPlane
                - Worker
                - controlplane
                - worker
                type: string
                description: Whether the group's Nodes are control plane or workers.
              selector:
                properties:
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - in
                          - notin
                          - exists
                          - doesnotexist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                type: object
                description: Which Nodes belong to the group.
              replicas:
                description: How many Nodes there should be.
                maximum: 5000
                minimum: 0
                type: integer
              version:
                pattern: ^[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})([-+_][0-9A-Za-z.+_-]+)?$
                type: string
                description: A Node with another kubelet version is outdated.
              provider:
                type: string
                description: A provider's name in offramp.yaml.
              template:
                description: Handed to the provider. A change outdates every Node.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              zones:
                description: Zones to spread machines over.
                items:
                  type: string
                type: array
              paused:
                description: Start nothing new; running steps finish.
                type: boolean
              rollout:
                properties:
                  maxSurge:
                    description: Machines allowed above replicas. Default 1.
                    minimum: 0
                    pattern: ^[0-9]{1,5}%?$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: Machines allowed below replicas. Default 0.
                    minimum: 0
                    pattern: ^[0-9]{1,5}%?$
                    x-kubernetes-int-or-string: true
                  minReady:
                    description: How long a new Node must stay Ready before it counts.
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                  joinTimeout:
                    description: How long a new machine has to join before it is rolled
                      back. Default 30m.
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                type: object
                description: How fast machines are replaced.
              deletion:
                properties:
                  drainTimeout:
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                    description: How long the drain may take. 0 or none, the default,
                      is no limit.
                  onDrainTimeout:
                    enum:
                    - Force
                    - Hold
                    - force
                    - hold
                    type: string
                    description: Force, the default, deletes the remaining pods; Hold
                      stops evicting.
                  volumeDetachTimeout:
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                    description: How long to wait for volumes before going on with
                      them attached.
                  onNodeDelete:
                    description: Make `kubectl delete node` a safe removal, through
                      a finalizer.
                    type: boolean
                type: object
                description: Limits for the group's removals.
              reboot:
                properties:
                  onAnnotation:
                    description: Reboot a Node that has the annotation offramp.dev/reboot.
                    type: boolean
                type: object
                description: When the group reboots its machines.
              repair:
                properties:
                  after:
                    description: How long a Node must not be Ready. Default 5m.
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                  conditions:
                    description: Other conditions that make a Node unhealthy.
                    items:
                      properties:
                        type:
                          description: A Node condition, such as KernelDeadlock.
                          type: string
                        status:
                          description: The status that is bad, in quotes. Default
                            True.
                          type: string
                        for:
                          description: How long it must last. Default 1m.
                          pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                          x-kubernetes-int-or-string: true
                      required:
                      - type
                      type: object
                    type: array
                  steps:
                    description: 'What to try before asking a person. Default: Reboot,
                      then Replace.'
                    items:
                      enum:
                      - Reboot
                      - Replace
                      - reboot
                      - replace
                      type: string
                    minItems: 1
                    type: array
                  rebootTimeout:
                    description: How long a reboot has to cure a Node. Default 10m.
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                  maxUnhealthy:
                    description: Above this, in the group or the cluster, nothing
                      is repaired.
                    minimum: 0
                    pattern: ^[0-9]{1,5}%?$
                    x-kubernetes-int-or-string: true
                type: object
                description: If given, unhealthy Nodes are repaired.
            required:
            - role
            - selector
            - replicas
            type: object
          status:
            properties:
              observedGeneration:
                type: integer
              replicas:
                type: integer
              readyReplicas:
                type: integer
              updatedReplicas:
                type: integer
              selector:
                type: string
              conditions:
                items:
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
            type: object
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Role
      type: string
      jsonPath: .spec.role
      priority: 0
    - name: Desired
      type: integer
      jsonPath: .spec.replicas
      priority: 0
    - name: Current
      type: integer
      jsonPath: .status.replicas
      priority: 0
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
      priority: 0
    - name: Up-to-date
      type: integer
      jsonPath: .status.updatedReplicas
      priority: 0
    - name: Version
      type: string
      jsonPath: .spec.version
      priority: 0
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenancepolicies.offramp.dev
spec:
  group: offramp.dev
  scope: Cluster
  names:
    kind: MaintenancePolicy
    plural: maintenancepolicies
    singular: maintenancepolicy
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Work that Offramp does on nodes whenever it is due.
        required:
        - spec
        properties:
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 50
          spec:
            properties:
              selector:
                properties:
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - in
                          - notin
                          - exists
                          - doesnotexist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                type: object
                description: Which Nodes it covers. By default, every one.
              action:
                description: reboot, upgrade, backup, defragment, renew-certificates,
                  or an action in offramp.yaml.
                type: string
              when:
                properties:
                  rebootNeeded:
                    type: boolean
                    description: With true, a host that needs a reboot is due.
                  schedule:
                    type: string
                    description: Every node is due at each match of this cron schedule.
                  timeZone:
                    type: string
                    description: The schedule's time zone, such as Europe/Zurich.
                  maxUptime:
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                    description: A host that has been up for longer is due.
                  version:
                    pattern: ^[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})([-+_][0-9A-Za-z.+_-]+)?$
                    type: string
                    description: A node that runs an older version is due.
                  certificatesExpireIn:
                    pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                    x-kubernetes-int-or-string: true
                    description: A control-plane machine with a certificate that expires
                      sooner is due.
                  unusedSpace:
                    pattern: ^[1-9][0-9]?%$
                    type: string
                    description: An etcd member is due if so much of its file is unused,
                      and that is 100 MiB or larger.
                type: object
                description: What makes a node due.
                x-kubernetes-validations:
                - rule: '[has(self.rebootNeeded), has(self.schedule), has(self.maxUptime),
                    has(self.version), has(self.certificatesExpireIn), has(self.unusedSpace)].exists_one(x,
                    x)'
                  message: give one of rebootNeeded, schedule, maxUptime, version,
                    certificatesExpireIn, unusedSpace
                - rule: '!has(self.rebootNeeded) || self.rebootNeeded'
                  message: rebootNeeded can only be true
                - rule: has(self.schedule) == has(self.timeZone)
                  message: schedule and timeZone go together
              checkEvery:
                description: How often hosts are asked. Default 1h.
                pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                x-kubernetes-int-or-string: true
              minInterval:
                pattern: ^([Nn]one|NONE|[0-9]{1,12}(?:\.[0-9]{1,9})?|([0-9]{1,12}(?:\.[0-9]{1,9})?(ms|d|h|m|s))+)$
                x-kubernetes-int-or-string: true
                description: How long a node is left alone after its work. It is a
                  day, unless a schedule or a version makes the node due.
              maxUnavailable:
                description: How many worker nodes may be out at once. Default 1.
                minimum: 0
                pattern: ^[0-9]{1,5}%?$
                x-kubernetes-int-or-string: true
              paused:
                description: Start no node; those that have begun finish.
                type: boolean
            required:
            - action
            - when
            type: object
            x-kubernetes-validations:
            - rule: (self.action == 'upgrade') == has(self.when.version)
              message: 'action: upgrade and when.version go together'
            - rule: '!(self.action in [''drain'', ''return'', ''remove''])'
              message: a policy cannot do that; use a NodeRequest
          status:
            properties:
              observedGeneration:
                type: integer
              nodes:
                type: integer
              due:
                type: integer
              lastRun:
                type: string
              nextRun:
                type: string
              waitingFor:
                type: string
              stoppedNodes:
                items:
                  type: string
                type: array
              conditions:
                items:
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
            type: object
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Action
      type: string
      jsonPath: .spec.action
      priority: 0
    - name: Due
      type: integer
      jsonPath: .status.due
      priority: 0
    - name: Last run
      type: string
      jsonPath: .status.lastRun
      priority: 0
    - name: Next
      type: string
      jsonPath: .status.nextRun
      priority: 0
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 0
    - name: Waits for
      type: string
      jsonPath: .status.waitingFor
      priority: 0
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderequests.offramp.dev
spec:
  group: offramp.dev
  scope: Cluster
  names:
    kind: NodeRequest
    plural: noderequests
    singular: noderequest
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: One piece of work on one node.
        required:
        - spec
        properties:
          spec:
            properties:
              node:
                description: The Node's name.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              action:
                description: drain, reboot, remove, or an action in offramp.yaml.
                type: string
              reason:
                description: It is shown, and recorded.
                maxLength: 300
                type: string
            required:
            - node
            - action
            type: object
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: is immutable; make a new request
          status:
            properties:
              observedGeneration:
                type: integer
              nodeUid:
                type: string
              startedAt:
                format: date-time
                type: string
              runId:
                type: string
              earlierRun:
                type: string
              conditions:
                items:
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
            type: object
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.node
      priority: 0
    - name: Action
      type: string
      jsonPath: .spec.action
      priority: 0
    - name: Drained
      type: string
      jsonPath: .status.conditions[?(@.type=="Drained")].status
      priority: 0
    - name: Succeeded
      type: string
      jsonPath: .status.conditions[?(@.type=="Succeeded")].status
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Succeeded")].message
      priority: 0
---
apiVersion: v1
kind: Namespace
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: offramp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  resourceNames:
  - kube-system
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - daemonsets
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
- apiGroups:
  - storage.k8s.io
  resources:
  - volumeattachments
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - persistentvolumes
  verbs:
  - get
  - list
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - get
- apiGroups:
  - offramp.dev
  resources:
  - nodegroups
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - offramp.dev
  resources:
  - nodegroups/status
  verbs:
  - patch
- apiGroups:
  - offramp.dev
  resources:
  - maintenancepolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - offramp.dev
  resources:
  - maintenancepolicies/status
  verbs:
  - patch
- apiGroups:
  - offramp.dev
  resources:
  - noderequests
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - offramp.dev
  resources:
  - noderequests/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - etcd.k0sproject.io
  resources:
  - etcdmembers
  verbs:
  - list
  - get
  - patch
  - delete
- apiGroups:
  - autopilot.k0sproject.io
  resources:
  - controlnodes
  verbs:
  - get
  - delete
- apiGroups:
  - autopilot.k0sproject.io
  resources:
  - controlnodes
  verbs:
  - list
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterrolebindings
  verbs:
  - get
  resourceNames:
  - kubeadm:apiserver-kubelet-client
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offramp
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  resourceNames:
  - kube-root-ca.crt
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-node-lease
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - delete
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: default
rules:
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp
  labels:
    app.kubernetes.io/name: offramp
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
