# A served lake on PostgreSQL and MinIO, for trying Depot. Untested: no Docker engine has run it. See docs/install.md.
name: depot

x-depot: &depot
  build: .
  init: true
  environment:
    DEPOT_LAKE: postgres://depot@postgres:5432/lake
    PGPASSWORD: &catalog-password ${DEPOT_CATALOG_PASSWORD:-only-for-trying}
    AWS_ENDPOINT: http://s3:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: depot
    AWS_SECRET_ACCESS_KEY: &storage-password ${DEPOT_STORAGE_PASSWORD:-only-for-trying}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: depot
      POSTGRES_PASSWORD: *catalog-password
      POSTGRES_DB: lake
    volumes:
      - catalog:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server opens only once the database is made.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, depot, --dbname, lake]
      interval: 5s
      retries: 24

  # MinIO has withdrawn its own images. This is conda-forge's build, which the tests use.
  s3:
    build:
      dockerfile_inline: |
        FROM mambaorg/micromamba:2
        RUN micromamba install -y -n base -c conda-forge minio-server curl && micromamba clean -ay
        # A folder that is there at MinIO's first start becomes a bucket.
        RUN mkdir -p /home/mambauser/data/lakes
    command: [minio, server, /home/mambauser/data]
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: depot
      MINIO_ROOT_PASSWORD: *storage-password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - storage:/home/mambauser/data
    healthcheck:
      test: [CMD, /opt/conda/bin/curl, -fsS, "http://127.0.0.1:9000/minio/health/cluster"]
      interval: 5s
      retries: 24

  # Makes the lake, once. The service listens beyond loopback only if the lake has a user or a token.
  init:
    <<: *depot
    entrypoint: [sh, -ec]
    command:
      - |
        depot ls > /dev/null 2>&1 || depot init --storage s3://lakes/depot
        depot user ls --format csv | grep -q '^analyst,' || depot user add analyst
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  depot:
    <<: *depot
    command: [serve, --listen, "0.0.0.0:8181"]
    restart: unless-stopped
    # Queries get half of this.
    mem_limit: 4g
    # Longer than the 20 seconds that running requests get.
    stop_grace_period: 30s
    ports:
      - 127.0.0.1:8181:8181
    depends_on:
      init: {condition: service_completed_successfully}

volumes:
  catalog:
  storage:
