# Commands run in this file's folder, and paths are relative to it.
cluster: prod
etcd:
  access: auto

defaultProvider: pool
providers:
  pool:
    type: ssh
    user: ops
    spares: [host-4.example, host-5.example]
    status: &redfish [./redfish.py, redfish.json]
    powerOff: *redfish
    powerOn: *redfish
  cloud:
    create: &cloud [./opentofu.py, machines]
    destroy: *cloud
    status: *cloud
    timeout: 30m

blockedAfter: 5m
hooks:
  - name: etcd-snapshot
    phase: pre-terminate
    command:
      - ./etcd_snapshot.py
      - snapshots
      - https://host-1.example:2379,https://host-2.example:2379,https://host-3.example:2379,https://host-4.example:2379
      - --cacert=pki/ca.crt
      - --cert=pki/healthcheck-client.crt
      - --key=pki/healthcheck-client.key
  - name: chat
    phase: blocked
    command: [./notify_chat.py, chat-webhook-url]
    timeout: 30s
