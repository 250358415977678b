# This file has not been built or run: there was no container engine where Hubcap was tested.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --package hubcap --features iceberg

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home hubcap \
    && install --directory --owner hubcap /var/lib/hubcap
COPY --from=build /src/target/dist/hubcap /usr/local/bin/hubcap
USER 10001
WORKDIR /var/lib/hubcap
# Compiles the connector into the cache, so that a container starts without doing that.
RUN hubcap inspect
EXPOSE 9090
ENTRYPOINT ["hubcap", "--config", "/etc/hubcap/hubcap.toml", "--state-dir", "/var/lib/hubcap/state"]
CMD ["run", "--listen", "0.0.0.0:9090", "--log-format", "json"]
