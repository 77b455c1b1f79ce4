# From the repository's root: docker build -f deploy/Dockerfile -t streamdiv .
# For a Ray cluster, add: --build-arg EXTRAS=notify,cluster --build-arg PYTHON_VERSION=3.14 (Ray has no 3.15 build)
ARG PYTHON_VERSION=3.15
FROM python:${PYTHON_VERSION}-slim-trixie AS build
ARG EXTRAS=notify
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY simulators simulators
COPY streamdiv streamdiv
RUN pip install --no-cache-dir --ignore-installed --only-binary :all: --prefix=/install \
    --constraint constraints.txt ".[${EXTRAS}]"

FROM python:${PYTHON_VERSION}-slim-trixie
COPY --from=build /install /usr/local
RUN useradd --uid 10001 --user-group --home-dir /var/lib/streamdiv --shell /usr/sbin/nologin streamdiv \
    && install -d -o streamdiv -g streamdiv -m 0700 /var/lib/streamdiv
USER 10001:10001
WORKDIR /var/lib/streamdiv
VOLUME /var/lib/streamdiv

# Kernels are compiled for the CPU on first use, and cached with the state, so the rest of the image can be read-only.
ENV STREAMDIV_STATE=/var/lib/streamdiv/state \
    NUMBA_CACHE_DIR=/var/lib/streamdiv/cache \
    RAY_USAGE_STATS_ENABLED=0

# To publish the dashboard, set STREAMDIV_HTTP=0.0.0.0:8750 and STREAMDIV_HTTP_TOKEN.
EXPOSE 8750
HEALTHCHECK --interval=30s --timeout=10s --start-period=5m \
    CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8750); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["streamdiv"]
CMD ["run"]
