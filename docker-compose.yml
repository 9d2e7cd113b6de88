# Temporal on PostgreSQL, its UI, and one Offramp worker. See docs/service.md.
# This Temporal has no login, and whoever reaches it can remove nodes: keep the ports on loopback.
name: offramp

x-password: &password ${OFFRAMP_POSTGRES_PASSWORD:-temporal}

services:
  postgres:
    image: postgres:16.15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    networks: [database]
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP: while it initialises, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 3s
      retries: 40

  # Runs at every start, and does nothing once the schema is current.
  schema:
    image: temporalio/admin-tools:1.31.2
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PASSWORD: *password
    networks: [database]
    entrypoint: [/bin/sh, -euc]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      TEMPORAL_BROADCAST_ADDRESS: 127.0.0.1  # All of its services are in this one container.
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs:
      - {source: temporal-dynamic, target: /etc/temporal/dynamic.yaml}
    networks: [default, database]
    ports:
      - 127.0.0.1:7233:7233
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      retries: 40

  namespace:
    image: temporalio/admin-tools:1.31.2
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [/bin/sh, -euc]
    command:
      # The port opens before the server is ready. Retention is how long finished operations show.
      - |
        for _ in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit
          temporal operator namespace create --namespace default --retention 720h || sleep 2
        done
        exit 1

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:8233:8080
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]
      interval: 10s

  worker:
    build: .
    restart: unless-stopped
    init: true  # Reaps what hooks and providers leave behind.
    depends_on:
      namespace: {condition: service_completed_successfully}
    command:
      - offramp
      - worker
      - --config=/etc/offramp/offramp.yaml
      - --health-address=127.0.0.1:8080
      - --metrics-address=0.0.0.0:9464
    environment:
      KUBECONFIG: /etc/offramp/kubeconfig
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: default
    user: ${OFFRAMP_USER:-65532:65532}  # It must be able to read the folder below.
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    volumes:
      - type: bind
        source: ${OFFRAMP_FOLDER:-~/.config/offramp}
        target: /etc/offramp
        read_only: true
        bind: {create_host_path: false}
    ports:
      - 127.0.0.1:9464:9464
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8080/readyz", timeout=4)
      interval: 10s
      start_period: 30s

configs:
  temporal-dynamic:
    content: "{}"  # Temporal's defaults. The server wants the file to exist.

networks:
  database:
    internal: true

volumes:
  postgres:
