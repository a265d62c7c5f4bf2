# PostgreSQL for the demo cluster. It listens only on a socket, in a volume that it shares with the coordinators.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN mkdir -p /usr/share/man/man1 /usr/share/man/man7 /etc/postgresql-common \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends postgresql \
    && rm -rf /var/lib/apt/lists/* \
    && ln -s /usr/lib/postgresql/*/bin/initdb /usr/lib/postgresql/*/bin/postgres /usr/local/bin \
    && install -d -o postgres -m 700 /data && install -d -o postgres /socket
ENV PGDATA=/data PGHOST=/socket
USER postgres
STOPSIGNAL SIGINT
CMD ["sh", "-c", "{ [ -s /data/PG_VERSION ] || initdb -U apportion -A trust -E UTF8 --no-locale; } && exec postgres -k /socket -c listen_addresses="]
