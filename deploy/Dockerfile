# Build from the repository's root: docker build -f deploy/Dockerfile -t contextgw .
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
COPY . /source
RUN uv venv /opt/contextgw \
    && uv pip install --python /opt/contextgw --compile-bytecode --no-cache \
        --constraint /source/requirements.lock /source

FROM python:3.13-slim
# git and ssh fetch watched repos; bubblewrap sandboxes stdio servers, and tini reaps what they leave.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home contextgw \
    && install --directory --owner contextgw --mode 0700 /data /data/storage
COPY --from=build /opt/contextgw /opt/contextgw
ENV PATH=/opt/contextgw/bin:$PATH CONTEXTGW_DATA_DIR=/data PYTHONUNBUFFERED=1
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, 5); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "contextgw"]
CMD ["serve", "--host", "0.0.0.0"]
