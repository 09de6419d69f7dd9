# docker build -t gistline .
# docker build -t gistline:gpu --target gpu .     for local models; run it with --gpus all
FROM python:3.11-slim AS base
ENV PATH=/opt/gistline/bin:$PATH \
    PYTHONUNBUFFERED=1

FROM base AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/gistline && /opt/gistline/bin/pip install --no-cache-dir .

FROM build AS build-gpu
# PyPI's wheels bring their own CUDA libraries, so the host supplies only the driver.
ARG TORCH=torch==2.13.0
RUN /opt/gistline/bin/pip install --no-cache-dir "$TORCH" '.[local]'

FROM base AS runtime
RUN useradd --uid 10001 --user-group --home-dir /data --create-home gistline
# State and the audit log go in /data/gistline; indexes and models in /data/cache.
ENV XDG_STATE_HOME=/data \
    XDG_CACHE_HOME=/data/cache
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8484
# Not urllib, which would send this to HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import http.client; c = http.client.HTTPConnection('127.0.0.1', 8484); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["gistline", "serve", "--host", "0.0.0.0"]

FROM runtime AS gpu
COPY --from=build-gpu /opt/gistline /opt/gistline

FROM runtime AS proxy
COPY --from=build /opt/gistline /opt/gistline
