name: nexus

x-database-password: &password ${POSTGRES_PASSWORD:?choose a password for the database}

x-nexus: &nexus
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    NEXUS_BLOB_STORE: /data/blobs
    # With no value, a variable is passed on from your shell if it is set there.
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    OPENAI_MODEL:
  volumes:
    - data:/data
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    namespace:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:16.11
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server that only initialises the database does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 2s
      retries: 60

  schema:
    image: temporalio/admin-tools:1.31.2
    environment:
      SQL_PASSWORD: *password
    entrypoint: [/bin/sh, -euc]
    command:
      - |
        sql() { temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal "$$@"; }
        migrate() {
          sql --db "$$1" create
          sql --db "$$1" setup-schema -v 0.0
          sql --db "$$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/nexus.yaml
    volumes:
      - ./temporal.yaml:/etc/temporal/config/dynamicconfig/nexus.yaml:ro
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60
    depends_on:
      schema:
        condition: service_completed_successfully

  namespace:
    image: temporalio/admin-tools:1.31.2
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [/bin/sh, -euc]
    command:
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit
          temporal operator namespace create --namespace default --retention 720h || sleep 2
        done
        exit 1
    depends_on:
      temporal:
        condition: service_healthy

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      temporal:
        condition: service_healthy

  worker:
    <<: *nexus
    restart: unless-stopped
    command: [--drain-timeout, "600"]
    stop_grace_period: 660s
    deploy:
      replicas: 2

  # The command line, with the workers' code and blob store: docker compose run --rm nexus ...
  nexus:
    <<: *nexus
    profiles: [cli]
    entrypoint: [tini, --, nexus]

volumes:
  postgres:
  data:
