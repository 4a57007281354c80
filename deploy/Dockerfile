# From the project's root: docker build -f deploy/Dockerfile -t nexus-worker:0.1.0 .
FROM python:3.13.11-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home nexus \
    && install --directory --owner nexus --mode 700 /data

# In /opt, so that a sandbox, which sees /usr, gets a plain Python and nothing of the worker's.
COPY pyproject.toml README.md /tmp/source/
COPY nexus_temporal /tmp/source/nexus_temporal
RUN python -m venv /opt/nexus \
    && /opt/nexus/bin/pip install --no-cache-dir /tmp/source \
    && rm -rf /tmp/source
ENV PATH=/opt/nexus/bin:$PATH PYTHONUNBUFFERED=1

WORKDIR /app
COPY worker.py ./
COPY workflows workflows
COPY activities activities

USER 10001
# tini passes on SIGTERM, and reaps the processes that tools leave.
ENTRYPOINT ["tini", "--", "python", "worker.py"]
