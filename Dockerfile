# Untested: this image has not been built or run yet.
#
#   docker build -t binspool .
#   docker run -v binspool:/data -e BINSPOOL_SOURCE=mysql://capture@db -e BINSPOOL_PASSWORD binspool

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --no-track --path engine/runtime --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 0700 -o 10001 -g 10001 /data
COPY --from=build /built/bin/binspool /usr/local/bin/
USER 10001:10001
ENV BINSPOOL_DIR=/data
VOLUME /data
ENTRYPOINT ["binspool"]
CMD ["run"]
