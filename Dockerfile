FROM python:3.11-slim-bookworm AS build
# Debian replaces old versions of its packages, so a pin would soon fail.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libmariadb-dev pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY requirements-mariadb.txt .
RUN python -m venv /opt/xchain && /opt/xchain/bin/pip install --no-cache-dir --requirement requirements-mariadb.txt
COPY . .
RUN /opt/xchain/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libmariadb3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/xchain xchain
COPY --from=build /opt/xchain /opt/xchain
ENV PATH=/opt/xchain/bin:$PATH XCHAIN_HOME=/var/lib/xchain PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/xchain
VOLUME /var/lib/xchain
EXPOSE 3006
ENTRYPOINT ["xchain"]
CMD ["run", "--host", "0.0.0.0"]
