# An image with `depot` and `depot-cluster`. Untested: no Docker engine has built it. See docs/install.md.

# This image has the C toolchain, pkg-config, and the headers of OpenSSL and zlib.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# If given, this replaces the flags of .cargo/config.toml, which ask for AVX2 on x86-64.
ARG RUSTFLAGS
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p depot-cli -p depot-cluster \
    && install -D -t /out target/release/depot target/release/depot-cluster

# No Python: its sandbox needs user namespaces, which a container is denied by default.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /data depot
COPY --from=build /out/ /usr/local/bin/
USER 10001:10001
WORKDIR /data
EXPOSE 8181
ENTRYPOINT ["depot"]
CMD ["--help"]
