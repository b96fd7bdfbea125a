# From the checkout's root: docker build -f deploy/docker/Dockerfile -t ryarn .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release && deploy/build-deb target/release /package

FROM debian:bookworm-slim
# The certificates are for S3.
RUN --mount=from=build,source=/package,target=/package \
    apt-get update && apt-get install -y --no-install-recommends ca-certificates /package/ryarn_*.deb \
    && rm -rf /var/lib/apt/lists/*
COPY deploy/docker/entrypoint /usr/local/bin/
ENTRYPOINT ["entrypoint"]
CMD ["--help"]
